"""The runs that a run starts: children, which it waits for, and jobs, which it does not."""

import asyncio
import inspect
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from runlane_agents.agent import AnyAgent, is_agent
from runlane_agents.io_types import io_types
from runlane_agents.journal import Step
from runlane_agents.recording import fingerprint
from runlane_agents.shapes import ANY, adapter_for
from runlane_agents.tools import Tool
from runlane_schemas.errors import FinalError, ToolError, UsageError, explain
from runlane_schemas.events import EVENTS
from runlane_schemas.ids import derived_id
from runlane_schemas.messages import ToolCall
from runlane_schemas.requests import read_json
from runlane_schemas.runs import MEMORY_TASK, Assignment, Record

if TYPE_CHECKING:
    from runlane_agents.attempt import Attempt

OWN_TOOL = "tool "


class ChildFailed(FinalError):
    """A child run failed or was cancelled. `child_code` is its error code, or `cancelled`."""

    code = "child_failed"

    def __init__(self, message: str, run_id: str, child_code: str) -> None:
        super().__init__(message, "budget_exceeded" if child_code == "budget_exceeded" else None)
        self.run_id, self.child_code = run_id, child_code


async def run_child(
    attempt: "Attempt", agent: AnyAgent | str, key: str | None, fields: dict[str, Any]
) -> Any:
    name = agent if isinstance(agent, str) else agent.key
    adapter: TypeAdapter[Any] = ANY if isinstance(agent, str) else adapter_for(io_types(agent)[1])

    async def final_event(place: str, record: Record) -> str:
        child_id = derived_id(attempt.run.seed, f"{place} {record.tries}")
        try:
            with attempt.journal.asking_for(child_id):
                if not record.announced:
                    budget, given = await attempt.spending.for_child(), fields | {"id": child_id}
                    await attempt.host.start(
                        _assign(attempt, place, "child", agent=name, budget=budget, **given)
                    )
                    record.announced = True
                    attempt.journal.save(place, record)
                return await attempt.journal.parking.until_signal("children", child_id)
        except asyncio.CancelledError:
            record.announced, record.tries = False, record.tries + 1  # another try gets a new child
            raise

    async def outcome(place: str, record: Record) -> Any:
        final = EVENTS.validate_json(await final_event(place, record))
        record.usage = getattr(final, "usage", None)
        if final.type == "completed":
            return adapter.validate_json(to_json(final.output))
        if final.type == "failed":
            raise ChildFailed(f"{name} failed: {final.error.message}", final.run_id, final.error.code)
        raise ChildFailed(f"{name} was cancelled", final.run_id, "cancelled")

    return await attempt.journal.step(Step("child", name, outcome, adapter, fingerprint(fields)), key=key)


def deferred_job(attempt: "Attempt", place: str, target: Any, args: Any, kwargs: Any) -> Assignment:
    if isinstance(target, str) or is_agent(target):
        if len(args) != 1 or kwargs.keys() - {"settings", "prompt_input", "timeout", "not_before", "files"}:
            raise UsageError("defer an agent as ctx.defer(agent, input), with the options of a request")
        name = target if isinstance(target, str) else target.key
        return _assign(attempt, place, "job", agent=name, input=args[0], **kwargs)
    task = attempt.registry.task_for(target)
    tool = attempt.registry.tool(target)
    positional = inspect.Parameter.POSITIONAL_OR_KEYWORD
    named = [inspect.Parameter(name, positional, default=None) for name in tool.parameters["properties"]]
    try:
        arguments = inspect.Signature(named).bind(*args, **kwargs).arguments
        if tool.check:
            tool.check(arguments)
    except (TypeError, ToolError, PydanticSerializationError) as error:
        raise UsageError(f"cannot defer {tool.name}: {error}") from None
    return _own_job(attempt, place, task, input=arguments)


def memory_job(attempt: "Attempt") -> Assignment:
    asked = attempt.run.assignment
    return Assignment(
        id=derived_id(attempt.run.seed, MEMORY_TASK),
        kind="job",
        agent=attempt.agent.key,
        task=MEMORY_TASK,
        input=None,
        priority="low",
        user_id=asked.user_id,
        conversation_id=asked.conversation_id,
        traceparent=asked.traceparent,
    )


async def start_tool_job(attempt: "Attempt", tool: Tool, call: ToolCall, place: str) -> str:
    own = tool in (await attempt.ctx.llm.tools()).values()
    task = OWN_TOOL + tool.name if own else attempt.registry.task_for(tool)
    job = _own_job(attempt, place, task, input=call.arguments, call_id=call.id)
    await attempt.host.start(job)
    return str(job.id)


async def find_job_tool(attempt: "Attempt", task: str) -> Tool:
    if task.startswith(OWN_TOOL):
        found = (await attempt.ctx.llm.tools()).get(task.removeprefix(OWN_TOOL))
    else:
        found = attempt.registry.function(task)
    if found is None:
        raise FinalError(f"this worker's code has no {task}", "not_found")
    return attempt.registry.tool(found)


def _own_job(attempt: "Attempt", place: str, task: str, **fields: Any) -> Assignment:
    """A function runs on its agent's queue, with the same values, since those workers have its code."""
    files = attempt.run.assignment.files
    return _assign(
        attempt, place, "job", agent=attempt.served_as, task=task, files=files, **attempt.values, **fields
    )


def _assign(attempt: "Attempt", place: str, kind: str, **fields: Any) -> Assignment:
    parent = attempt.run.assignment
    fields |= {
        "id": fields.get("id") or derived_id(attempt.run.seed, place),
        "origin": derived_id(parent.origin or attempt.run.id, place),
        "kind": kind,
        "priority": "low" if kind == "job" else parent.priority,
        "user_id": parent.user_id,
        "conversation_id": parent.conversation_id,
        "metadata": parent.metadata,
        "traceparent": attempt.host.traceparent(),
    }
    try:
        return Assignment.model_validate(read_json(to_json(fields, by_alias=True)))
    except ValidationError as error:
        raise UsageError(f"cannot start {fields['agent']!r}: {explain(error)}") from None
