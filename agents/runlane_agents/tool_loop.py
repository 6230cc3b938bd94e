"""The tool loop: call the model, run the tools that it asks for, and repeat until it answers."""

import asyncio
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from runlane_agents.model_step import ModelStep, ModelTurn
from runlane_agents.models.base import (
    BaseLLMClient,
    ContextOverflow,
    FinishReason,
    ModelError,
    ModelOptions,
    ModelRequest,
)
from runlane_agents.output import Complaint, Expectation
from runlane_agents.recall import READ_STORED
from runlane_agents.scopes import NO_USAGE
from runlane_agents.tool_step import ToolStep, ToolUse
from runlane_agents.tools import Tool
from runlane_agents.window import Window, no_result, notes_reaching, sendable
from runlane_schemas.errors import FinalError
from runlane_schemas.messages import Message, ToolCall, Usage, as_text
from runlane_schemas.runs import Record

if TYPE_CHECKING:
    from runlane_agents.attempt import Attempt

T = TypeVar("T", default=str)


@dataclass(frozen=True, slots=True)
class Reply(Generic[T]):
    output: T
    text: str
    messages: list[Message]
    """The prompt and all that followed it; pass them to `chat` with more to carry on."""
    tool_calls: list[ToolCall]
    """With `run_tools=False`, the calls that the model asked for."""
    usage: Usage
    finish_reason: FinishReason


@dataclass(slots=True)
class ToolLoop:
    attempt: "Attempt"
    clients: dict[str, BaseLLMClient]
    options: ModelOptions
    system: str
    window: Window | None
    messages: list[Message]
    tools: dict[str, Tool]
    expected: Expectation
    stream: bool
    run_tools: bool
    keeps_history: bool
    max_steps: int
    usage: Usage = field(default=NO_USAGE, init=False)
    _drafted: dict[str, ToolCall] = field(default_factory=dict, init=False)
    _shrunk: bool = field(default=False, init=False)

    async def run(self) -> Reply[Any]:
        for _ in range(self.max_steps):
            turn = await self._ask_model()
            self.messages.append(turn.message)
            if turn.message.tool_calls and not self.run_tools:
                return self._reply(turn, turn.message.content, turn.message.tool_calls)
            if turn.message.tool_calls:
                uses = await self._use_tools(turn)
                self.messages += [use.message() for use in uses]
                if final := next((use for use in uses if use.final), None):
                    return self._reply_from_tool(turn, final.result)
                continue
            try:
                return self._reply(turn, await self.expected.accept(self.attempt, turn))
            except Complaint as complaint:
                self._send_back(turn, complaint)
        raise FinalError(f"the model gave no answer in {self.max_steps} steps (max_steps)", "step_limit")

    async def _ask_model(self) -> ModelTurn:
        try:
            request = await self._request()
            turn = await ModelStep(self.attempt, self.clients, request, self.stream, self._draft).run()
        except ContextOverflow:
            if self._shrunk or not (self.window and self.window.messages):
                raise
            self.window, self._shrunk = self.window.halved(), True
            return await self._ask_model()
        except ModelError as error:
            if error.code == "model_refused":
                self._withhold_results()
            raise
        self.usage = turn.usage if self.usage is NO_USAGE else self.usage + turn.usage
        return turn

    async def _request(self) -> ModelRequest:
        attempt, window, shape = self.attempt, self.window, self.expected.shape
        notes = await notes_reaching(attempt, window) if window else ""
        system = (
            self.system,
            notes and f"Notes on this conversation so far:\n{notes}",
            self.expected.instruction(),
        )
        messages = sendable([*window.messages, *self.messages] if window else self.messages)
        if any("stored" in message.metadata for message in messages):
            self.tools = {READ_STORED.name: READ_STORED, **self.tools}
        accepts_files = attempt.agent.accepts_files
        shown, images = await attempt.ctx.files.attach(messages) if accepts_files else (messages, {})
        return ModelRequest(
            messages=shown,
            system="\n\n".join(filter(None, system)),
            tools=[tool.schema(attempt.ctx.user_id) for tool in self.tools.values()],
            output_schema=shape.schema if shape else None,
            options=self.options,
            images=images,
        )

    async def _use_tools(self, turn: ModelTurn) -> list[ToolUse]:
        order = self.attempt.journal.records[turn.place].order
        calls = enumerate(turn.message.tool_calls, 1)
        self._drafted = {_rank(order, number): call for number, call in calls}
        steps = [
            ToolStep(self.attempt, self.tools, call, partial(self._draft_result, rank))
            for rank, call in self._drafted.items()
        ]
        return [await steps[0].run()] if len(steps) == 1 else await asyncio.gather(*(s.run() for s in steps))

    def _draft(self, record: Record, turn: ModelTurn) -> None:
        """Keep the calls, each with a stand-in result, so that the history is valid however the turn ends."""
        if self.keeps_history and turn.message.tool_calls:
            self.attempt.host.draft(_rank(record.order, 0), turn.message)
            for number, call in enumerate(turn.message.tool_calls, 1):
                self.attempt.host.draft(_rank(record.order, number), no_result(call))

    def _draft_result(self, rank: str, use: ToolUse) -> None:
        if self.keeps_history:
            self.attempt.host.draft(rank, use.message())

    def _withhold_results(self) -> None:
        """The provider took everything before the last results, and would refuse them in every later turn."""
        for rank, call in self._drafted.items():
            self._draft_result(rank, ToolUse(call=call, result="The call was made. Its result is withheld."))

    def _send_back(self, turn: ModelTurn, complaint: Complaint) -> None:
        journal = self.attempt.journal
        journal.reset(turn.place, journal.records[turn.place])
        self.expected.retries -= 1
        if self.expected.retries < 0:
            raise FinalError(f"the model's answer is still invalid: {complaint}", "invalid_output")
        self.messages.append(
            Message(role="user", content=f"That answer was rejected: {complaint}\nAnswer again.")
        )

    def _reply_from_tool(self, turn: ModelTurn, result: Any) -> Reply[Any]:
        output, text = self.expected.from_tool(result), as_text(result)
        if self.stream and text:
            self.attempt.once(partial(self.attempt.host.stream, "chunk", f"{turn.place}.answer", text))
        return self._reply(turn, output, text=text)

    def _reply(
        self, turn: ModelTurn, output: Any, calls: list[ToolCall] | None = None, text: str = ""
    ) -> Reply[Any]:
        self.attempt.last_turn = turn
        text = text or turn.message.content
        return Reply(output, text, self.messages, calls or [], self.usage, turn.finish_reason)


def _rank(order: int, number: int) -> str:
    return f"{order:08}.{number:04}"
