"""Chooses the history that a model sees, and makes any list of messages fit to send."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from runlane_agents.journal import Step
from runlane_agents.memory import Page
from runlane_schemas.messages import Message, Summary, ToolCall
from runlane_schemas.runs import Record

if TYPE_CHECKING:
    from runlane_agents.attempt import Attempt

_SUMMARY = TypeAdapter(Summary)


class Window:
    """The latest messages that fit, never beginning between a tool call and its result."""

    def __init__(self, page: Page) -> None:
        messages = page.messages()
        orphans = next((i for i, each in enumerate(messages) if each.role != "tool"), len(messages))
        self.page = Page(page.start + orphans, page.stored[orphans:])
        self.messages = messages[orphans:]

    def halved(self) -> "Window":
        return Window(self.page.last(sum(len(each.encode()) for each in self.page.stored) // 2))


async def notes_reaching(attempt: "Attempt", window: Window) -> str:
    """A summary of at least everything before the window. If memory jobs are behind, catch up here."""
    memory, keeper = attempt.ctx.memory, attempt.declared.memory
    if keeper and memory.summary.through < window.page.start:

        async def fold(place: str, record: Record) -> Summary:
            agent: Any = keeper.instantiate()
            # The turn's own model is the fallback, since the memory model may be why the jobs are behind.
            defaults = attempt.registry.default_models
            models = [*(keeper.models or defaults), *(attempt.declared.models or defaults)]
            agent.model = list(dict.fromkeys(models))
            summary: Summary = await agent.fold(attempt.ctx)
            return summary

        memory.save_summary(await attempt.journal.step(Step("step", "fold", fold, _SUMMARY), series="fold"))
    return memory.summary.text if keeper else ""


def no_result(call: ToolCall) -> Message:
    text = "The turn ended before this call gave a result. It may or may not have taken effect."
    return Message(role="tool", content=text, call_id=call.id, name=call.name, is_error=True)


def sendable(messages: Iterable[Message]) -> list[Message]:
    """Give each tool call exactly one result, right after it, and turn system notes into user text."""
    result: list[Message] = []
    unanswered: dict[str | None, ToolCall] = {}
    for message in messages:
        if message.role == "tool":
            if unanswered.pop(message.call_id, None):
                result.append(message)
            continue
        if unanswered:
            result += map(no_result, unanswered.values())
        unanswered = {call.id: call for call in message.tool_calls}
        if message.role == "system":
            message = message.model_copy(update={"role": "user", "content": f"[Note] {message.content}"})
        result.append(message)
    return result + [no_result(call) for call in unanswered.values()]
