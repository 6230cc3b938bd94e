"""One recorded tool call: approval, timeout, and whatever goes back to the model."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import from_json

from runlane_agents.hooks import notify
from runlane_agents.journal import Step
from runlane_agents.offspring import start_tool_job
from runlane_agents.recording import fingerprint
from runlane_agents.shapes import ANY
from runlane_agents.tools import FinalAnswer, Stored, Tool
from runlane_schemas.errors import ErrorInfo, ToolError, did_you_mean
from runlane_schemas.ids import digest
from runlane_schemas.messages import Message, ToolCall, as_text
from runlane_schemas.runs import Record

if TYPE_CHECKING:
    from runlane_agents.attempt import Attempt


class ToolUse(BaseModel):
    """A tool call and what came of it."""

    call: ToolCall
    result: Any = None
    error: str | None = None
    final: bool = False
    stored: bool = False

    def message(self) -> Message:
        content = self.error or ("Done." if self.result is None else as_text(self.result))
        return Message(
            role="tool",
            content=content,
            call_id=self.call.id,
            name=self.call.name,
            is_error=self.error is not None,
            metadata={"stored": True} if self.stored else {},
        )


_USE = TypeAdapter(ToolUse)


@dataclass(slots=True)
class ToolStep:
    attempt: "Attempt"
    tools: dict[str, Tool]
    call: ToolCall
    on_recorded: Callable[[ToolUse], None]

    async def run(self) -> ToolUse:
        tool = self.tools.get(self.call.name)
        step = Step(
            "tool",
            self.call.name,
            self._body,
            _USE,
            args=fingerprint(self.call.arguments),
            retries=tool.retries if tool else 0,
            recover=lambda error: ToolUse(call=self.call, error=ErrorInfo.of(error).message),
            settled=self._settled,
        )
        use = await self.attempt.journal.step(step)
        self.attempt.tool_history.append(use)
        return use

    def _announce(self) -> None:
        call = self.call
        self.attempt.host.emit("tool_call", call_id=call.id, name=call.name, arguments=call.arguments)

    def _settled(self, place: str, record: Record, use: ToolUse) -> None:
        if record.inherited:
            self._announce()
        outcome = {"result": use.result} if use.error is None else {"error": use.error}
        self.attempt.host.emit("tool_result", call_id=self.call.id, name=self.call.name, **outcome)
        self.on_recorded(use)

    async def _body(self, place: str, record: Record) -> ToolUse:
        attempt, call = self.attempt, self.call
        if not record.announced:
            record.announced = True
            attempt.journal.save(place, record)
            self._announce()
        try:
            tool = self._checked_tool()
            if tool.background:
                job_id = await start_tool_job(attempt, tool, call, place)
                return ToolUse(call=call, result={"status": "started in the background", "run_id": job_id})
            if tool.approval:
                await self._approval(tool)
            return await self._keep(place, await self._invoke(tool))
        except ToolError as error:
            return ToolUse(call=call, error=ErrorInfo.of(error).message or "the tool failed")

    def _checked_tool(self) -> Tool:
        call = self.call
        if (tool := self.tools.get(call.name)) is None:
            raise ToolError(f"there is no tool {call.name!r}{did_you_mean(call.name, self.tools)}")
        if call.malformed is not None:
            raise ToolError("the arguments were not a valid JSON object; call the tool again")
        if tool.check and (tool.approval or tool.background):
            tool.check(call.arguments)
        return tool

    async def _approval(self, tool: Tool) -> None:
        attempt, signal = self.attempt, f"approval {self.call.id}"

        async def answer(place: str, record: Record) -> Any:
            with attempt.journal.asking_for(signal):
                if signal not in attempt.run.signals:
                    await attempt.host.ask(self.call, tool.approval_seconds)
                return from_json(await attempt.journal.parking.until_signal("approval", signal))

        verdict = await attempt.journal.step(Step("approval", tool.name, answer, ANY), series="approval")
        if verdict.get("expired"):
            raise ToolError("nobody approved this call in time, so it was not made")
        if not verdict["approved"]:
            raise ToolError(f"this call was denied: {verdict.get('reason') or 'no reason was given'}")

    async def _invoke(self, tool: Tool) -> Any:
        hooks, ctx = self.attempt.hooks, self.attempt.ctx
        await notify(hooks, "tool_started", ctx, self.call)
        try:
            work = _within(tool, tool.invoke(ctx, self.call.arguments))
            result = await (work if tool.agent else self.attempt.journal.parking.pinned(work))
        except Exception as error:
            await notify(hooks, "tool_failed", ctx, self.call, ErrorInfo.of(error))
            raise
        await notify(hooks, "tool_ended", ctx, self.call, result)
        return result

    async def _keep(self, place: str, result: Any) -> ToolUse:
        if isinstance(result, FinalAnswer):
            return ToolUse(call=self.call, result=result.output, final=True)
        if isinstance(result, Stored):
            key = f"{self.call.name}-{digest(f'{self.attempt.run.id} {place}')[:12]}"
            await self.attempt.ctx.store.put(key, result.value)
            return ToolUse(
                call=self.call, result={"key": key, "description": result.description}, stored=True
            )
        return ToolUse(call=self.call, result=result)


async def _within(tool: Tool, work: Any) -> Any:
    try:
        async with asyncio.timeout(tool.timeout_seconds) as limit:
            return await work
    except TimeoutError:
        if limit.expired():
            raise TimeoutError(f"{tool.name} gave no result in {tool.timeout_seconds:g} seconds") from None
        raise
