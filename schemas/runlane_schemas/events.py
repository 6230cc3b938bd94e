"""Events: everything that a subscriber can learn about a run."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from runlane_schemas.errors import ErrorInfo
from runlane_schemas.messages import Usage


class _Event(BaseModel):
    run_id: str
    seq: int


class Started(_Event):
    type: Literal["started"]
    attempt: int


class Chunk(_Event):
    """New text of a step: a delta, never cumulative."""

    type: Literal["chunk"]
    step: str
    text: str


class Reasoning(_Event):
    """New reasoning text of a step. It is no part of the answer."""

    type: Literal["reasoning"]
    step: str
    text: str


class Reset(_Event):
    """Drop the chunks and reasoning received so far for this step."""

    type: Literal["reset"]
    step: str


class ToolCalled(_Event):
    type: Literal["tool_call"]
    call_id: str
    name: str
    arguments: dict[str, Any]


class ToolResult(_Event):
    type: Literal["tool_result"]
    call_id: str
    name: str
    result: Any = None
    error: str | None = None


class Progress(_Event):
    """Whatever the agent passed to `ctx.emit`."""

    type: Literal["progress"]
    data: Any


class Waiting(_Event):
    """The run holds no slot. `reason` is lane, not_before, retry, rate_limit, children or approval."""

    type: Literal["waiting"]
    reason: str
    call_id: str | None = None
    name: str | None = None
    arguments: dict[str, Any] | None = None
    expires_at: datetime | None = None


class _Final(_Event):
    agent: str | None
    conversation_id: str | None
    user_id: str | None
    metadata: dict[str, Any]
    time: datetime


class Completed(_Final):
    type: Literal["completed"]
    output: Any
    usage: Usage
    finish_reason: str | None = None
    """`length` or `refusal`, when the last model call was cut short or declined."""


class Failed(_Final):
    type: Literal["failed"]
    error: ErrorInfo
    usage: Usage | None = None


class Cancelled(_Final):
    type: Literal["cancelled"]


FinalEvent = Completed | Failed | Cancelled
Event = Annotated[
    Started | Chunk | Reasoning | Reset | ToolCalled | ToolResult | Progress | Waiting | FinalEvent,
    Field(discriminator="type"),
]
EVENTS: TypeAdapter[Event] = TypeAdapter(Event)


def parse_event(raw: bytes | str) -> Event | None:
    """Parse one event. A type from a newer release gives None, since consumers ignore those."""
    try:
        return EVENTS.validate_json(raw)
    except ValidationError as error:
        if error.errors()[0]["type"] == "union_tag_invalid":
            return None
        raise


class Answer:
    """The text that a subscriber should show, given the events so far."""

    def __init__(self) -> None:
        self._steps: dict[str, list[str]] = {}

    def add(self, event: Event) -> None:
        if event.type == "chunk":
            self._steps.setdefault(event.step, []).append(event.text)
        elif event.type == "reset":
            self._steps.pop(event.step, None)

    @property
    def text(self) -> str:
        return "".join(text for chunks in self._steps.values() for text in chunks)
