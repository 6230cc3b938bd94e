"""One recorded model call: budget, limits, fallbacks, streaming and the idle timeout."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import BaseModel, TypeAdapter

from runlane_agents.hooks import notify
from runlane_agents.journal import Step
from runlane_agents.memory import BYTES_PER_TOKEN
from runlane_agents.models.base import (
    BaseLLMClient,
    ContextOverflow,
    Finish,
    FinishReason,
    ModelError,
    ModelRequest,
    ModelUnavailable,
    RateLimited,
    Thought,
)
from runlane_schemas.errors import ErrorInfo, RunlaneError, TransientError
from runlane_schemas.ids import new_id
from runlane_schemas.messages import Message, ToolCall, Usage
from runlane_schemas.runs import Record

if TYPE_CHECKING:
    from runlane_agents.attempt import Attempt

DEFAULT_COOLDOWN_SECONDS = 1
MAX_COOLDOWN_SECONDS = 600
MAX_RATE_LIMITED_SECONDS = 6 * 3600


class ModelTurn(BaseModel):
    """What the journal keeps of a model call."""

    place: str
    model: str
    message: Message
    finish_reason: FinishReason
    usage: Usage


_TURN = TypeAdapter(ModelTurn)


@dataclass(slots=True)
class ModelStep:
    attempt: "Attempt"
    clients: dict[str, BaseLLMClient]
    request: ModelRequest
    stream: bool
    on_recorded: Callable[[Record, ModelTurn], None]

    async def run(self) -> ModelTurn:
        step = Step("model", "chat", self._body, _TURN, settled=self._settled)
        turn = await self.attempt.journal.step(step)
        self.attempt.call_ids.update(call.id for call in turn.message.tool_calls)
        return turn

    def _settled(self, place: str, record: Record, turn: ModelTurn) -> None:
        if record.inherited and self.stream and turn.message.content:
            self.attempt.journal.stream("chunk", place, record, turn.message.content)
        self.on_recorded(record, turn)

    async def _body(self, place: str, record: Record) -> ModelTurn:
        attempt = self.attempt
        await attempt.spending.before_call(place)
        if hooks := attempt.hooks:
            await notify(hooks, "model_started", attempt.ctx, self.request)
        try:
            turn = await self._first_to_answer(place, record)
        except Exception as error:
            await notify(hooks, "model_failed", attempt.ctx, ErrorInfo.of(error))
            raise
        record.usage = turn.usage
        await attempt.spending.after_call(turn.usage.total_tokens)
        if hooks:
            await notify(hooks, "model_ended", attempt.ctx, turn.message, turn.usage)
        return turn

    async def _first_to_answer(self, place: str, record: Record) -> ModelTurn:
        host, journal = self.attempt.host, self.attempt.journal
        names, ticket, tokens = list(self.clients), f"permit {place}", self._estimate_tokens()
        faults: list[RunlaneError] = []
        while names:
            journal.reset(place, record)
            name = await host.permit(names, tokens, ticket)
            if name is None:
                journal.save(place, record)
                await journal.parking.until_signal("rate_limit", ticket)
                continue
            try:
                turn = await self._call(name, place, record)
            except RateLimited as error:
                if await self._worth_waiting(name, error, record):
                    continue
                faults.append(error)
            except (TransientError, ModelError) as error:
                faults.append(error)
            else:
                host.settle_tokens(name, (turn.usage.total_tokens or tokens) - tokens)
                return turn
            names.remove(name)
        # Prefer a fault that something can still be done about.
        raise next((each for each in faults if isinstance(each, TransientError | ContextOverflow)), faults[0])

    async def _worth_waiting(self, name: str, error: RateLimited, record: Record) -> bool:
        """Cool the model down for every worker. Waiting for it uses up none of the step's tries."""
        host = self.attempt.host
        seconds = error.retry_after_seconds or DEFAULT_COOLDOWN_SECONDS
        if seconds > MAX_COOLDOWN_SECONDS or host.now() - record.began > MAX_RATE_LIMITED_SECONDS:
            error.lasting = True
            return False
        await host.cool(name, seconds)
        return True

    def _estimate_tokens(self) -> int:
        request = self.request
        size = len(request.system) + sum(len(message.content) for message in request.messages)
        return size // BYTES_PER_TOKEN + 100 * len(request.tools) + (request.options.max_tokens or 0)

    async def _call(self, name: str, place: str, record: Record) -> ModelTurn:
        idle_seconds = self.attempt.agent.idle_seconds
        try:
            async with asyncio.timeout(idle_seconds) as idle:
                text, finish = await self._read(self.clients[name], place, record, idle)
        except TimeoutError:
            raise ModelUnavailable(f"{name} sent nothing for {idle_seconds:g} seconds") from None
        if finish is None:
            raise ModelUnavailable(f"the stream from {name} ended before the answer did")
        calls = self._with_unique_ids(list(finish.tool_calls)) if finish.tool_calls else []
        message = Message(
            role="assistant", content=text, tool_calls=calls, provider_data=finish.provider_data
        )
        return ModelTurn(
            place=place, model=name, message=message, finish_reason=finish.reason, usage=finish.usage
        )

    async def _read(
        self, client: BaseLLMClient, place: str, record: Record, idle: asyncio.Timeout
    ) -> tuple[str, Finish | None]:
        journal, clock = self.attempt.journal, asyncio.get_running_loop().time
        idle_seconds = self.attempt.agent.idle_seconds
        renew_at = clock() + idle_seconds / 20
        pieces, finish = [], None
        async with aclosing(client.stream(self.request)) as deltas:
            async for delta in deltas:
                if (now := clock()) > renew_at:  # moving the timer for every token would be costly
                    idle.reschedule(now + idle_seconds)
                    renew_at = now + idle_seconds / 20
                if isinstance(delta, str):
                    pieces.append(delta)
                    if delta and self.stream:
                        journal.stream("chunk", place, record, delta)
                elif not isinstance(delta, Thought):
                    finish = delta
                elif delta.text and self.stream:
                    journal.stream("reasoning", place, record, delta.text)
        return "".join(pieces), finish

    def _with_unique_ids(self, calls: list[ToolCall]) -> list[ToolCall]:
        """Results and approvals find their call by id, and some servers send none or repeat one."""
        taken = self.attempt.call_ids
        taken.update(call.id for message in self.request.messages for call in message.tool_calls)
        for index, call in enumerate(calls):
            if not call.id or call.id in taken or len(call.id) > 256:
                calls[index] = call.model_copy(update={"id": f"call_{new_id()[:24]}"})
            taken.add(calls[index].id)
        return calls
