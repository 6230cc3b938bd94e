"""What a conversation is made of."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field
from pydantic_core import to_json


class Usage(BaseModel, frozen=True):
    """Tokens spent. Cached tokens are part of the input count, reasoning tokens of the output count."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            reasoning_tokens=self.reasoning_tokens + other.reasoning_tokens,
        )


class ToolCall(BaseModel):
    """A model's request to run a tool."""

    id: str = ""
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    malformed: str | None = None
    """What the model wrote, when it was not a JSON object. It is never sent to a provider."""
    provider_data: dict[str, Any] = Field(default_factory=dict)


class Message(BaseModel):
    """One message of a conversation."""

    role: Literal["user", "assistant", "system", "tool"]
    content: str = ""
    tool_calls: list[ToolCall] = Field(default_factory=list)
    call_id: str | None = None
    """On a tool message, the call that it answers; `name` is the tool's."""
    name: str | None = None
    is_error: bool = False
    files: list[str] = Field(default_factory=list)
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    metadata: dict[str, Any] = Field(default_factory=dict)
    provider_data: dict[str, Any] = Field(default_factory=dict)
    """What a provider needs sent back, such as signed reasoning, under that client's own key."""

    def stored(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


class Summary(BaseModel, frozen=True):
    """Working memory: notes on the messages from `since` up to `through`.

    Only one with a higher `through` replaces it. Clearing the history moves `since`, which turns
    away notes on what was cleared.
    """

    text: str = ""
    since: int = 0
    through: int = 0


class FileInfo(BaseModel):
    id: str
    name: str
    media_type: str
    size_bytes: int


def as_text(value: Any) -> str:
    """A value as a model reads it: text as it is, anything else as JSON."""
    return value if isinstance(value, str) else to_json(value, by_alias=True).decode()


def job_note(run_id: str, outcome: str, *, stored: bool = False) -> Message:
    """Tells a conversation how a tool that the model started in the background ended."""
    metadata = {"run_id": run_id, "stored": True} if stored else {"run_id": run_id}
    return Message(role="system", content=f"Background job {run_id} {outcome}", metadata=metadata)
