"""Runs a job that is not an agent's own `process`: a memory update, a deferred call or a background tool."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from runlane_agents import threads
from runlane_agents.journal import Step
from runlane_agents.offspring import find_job_tool
from runlane_agents.shapes import ANY
from runlane_agents.tool_step import ToolStep, ToolUse
from runlane_agents.tools import Tool
from runlane_schemas.errors import FinalError
from runlane_schemas.messages import ToolCall, job_note
from runlane_schemas.runs import MEMORY_TASK

if TYPE_CHECKING:
    from runlane_agents.attempt import Attempt


async def run_job(attempt: "Attempt") -> Any:
    asked, ctx = attempt.run.assignment, attempt.ctx
    if asked.task == MEMORY_TASK:
        turned_off = attempt.declared is attempt.registry.agents[attempt.served_as]
        return None if turned_off else await threads.call(attempt.agent.process, None, ctx)
    tool = await find_job_tool(attempt, str(asked.task))
    if asked.call_id is not None:
        return await _run_in_background(
            attempt, tool, ToolCall(id=asked.call_id, name=tool.name, arguments=asked.input)
        )
    pinned = attempt.journal.parking.pinned
    step = Step(
        "step", tool.name, lambda *_: pinned(tool.invoke(ctx, asked.input)), ANY, retries=tool.retries
    )
    return await attempt.journal.step(step)


async def _run_in_background(attempt: "Attempt", tool: Tool, call: ToolCall) -> Any:
    def tell_conversation(use: ToolUse) -> None:
        if attempt.ctx.conversation_id is not None:
            outcome = f"{'failed' if use.error else 'finished'}: {use.message().content}"
            attempt.host.draft("note", job_note(attempt.run.id, outcome, stored=use.stored))

    tools = {tool.name: replace(tool, background=False)}
    use = await ToolStep(attempt, tools, call, tell_conversation).run()
    if use.error:
        raise FinalError(use.error)
    return use.result
