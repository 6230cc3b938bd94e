"""The one method that a provider implements, and the types on either side of it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, Field

from runlane_schemas.errors import FinalError, TransientError
from runlane_schemas.messages import Message, ToolCall, Usage

FinishReason = Literal["stop", "length", "refusal"]


class ModelOptions(BaseModel, extra="forbid", frozen=True):
    """Sampling options. A client sends only those that are set."""

    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = Field(default=None, ge=0, le=1)
    max_tokens: int | None = Field(default=None, gt=0)
    stop: list[str] | None = None
    seed: int | None = None
    reasoning_effort: str | None = None
    extra: dict[str, Any] = Field(default_factory=dict)
    """Provider-specific fields, merged into the request body as they are."""

    def chosen(self, names: Mapping[str, str]) -> dict[str, Any]:
        """Those of the options in `names` that are set, under the provider's name for each."""
        return {theirs: value for ours, theirs in names.items() if (value := getattr(self, ours)) is not None}

    def with_extra(self, body: dict[str, Any]) -> dict[str, Any]:
        """`body` with `extra` merged in. Objects are merged field by field; `extra` wins."""
        return _merged(body, self.extra) if self.extra else body


def _merged(base: Any, over: Any) -> dict[str, Any] | Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merged(base.get(key), value) for key, value in over.items()}
    return over


@dataclass(frozen=True, slots=True)
class ToolSchema:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Image:
    media_type: str
    data: bytes


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """One model turn's input.

    `messages` holds no system message: `system` is the only one. Every tool call in it has an id, and
    its result follows it directly. The first message need not be the user's, and roles may repeat.
    """

    messages: Sequence[Message]
    system: str = ""
    tools: Sequence[ToolSchema] = ()
    output_schema: dict[str, Any] | None = None
    """The JSON Schema of an object that the answer must be. `system` already asks for it in words."""
    options: ModelOptions = field(default_factory=ModelOptions)
    images: Mapping[str, Image] = field(default_factory=dict)
    """By file id, those of the messages' `files` that are images."""

    def images_of(self, message: Message) -> list[Image]:
        """The images to show with a message. Providers take them from the user only."""
        return [self.images[file] for file in message.files if message.role == "user" and file in self.images]


@dataclass(frozen=True, slots=True)
class Thought:
    """A piece of the model's reasoning."""

    text: str


@dataclass(frozen=True, slots=True)
class Finish:
    """The end of a turn. A stream that stops without one is a fault to retry, never an answer."""

    reason: FinishReason = "stop"
    tool_calls: Sequence[ToolCall] = ()
    usage: Usage = field(default_factory=Usage)
    provider_data: dict[str, Any] = field(default_factory=dict)
    """Comes back on the assistant's message in later requests."""


Delta = str | Thought | Finish
"""A string is answer text. An empty one says that the model is at work, and holds off the idle timeout."""


class BaseLLMClient(ABC):
    """A provider. Tools, structured output, retries, limits and usage are built on `stream`."""

    def __init__(self, model: str) -> None:
        self.model = model

    @abstractmethod
    def stream(self, request: ModelRequest) -> AsyncGenerator[Delta, None]:
        """Stream one model turn, ending in a `Finish`. Make one try, and raise one of the errors below.

        Closing the generator, or cancelling its task, must close the connection.
        """

    async def close(self) -> None:  # noqa: B027
        """Release connections. The client may be used again afterwards, on any event loop."""


class ModelUnavailable(TransientError):
    """A network fault, an overloaded server or a broken stream."""

    code = "model_unavailable"


class RateLimited(TransientError):
    """The provider asks every worker to slow down."""

    code = "rate_limited"

    def __init__(self, message: str, retry_after_seconds: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class ModelError(FinalError):
    """The provider turned the request down for good: a bad key, model name or option."""

    code = "model_error"


class QuotaExceeded(ModelError):
    code = "quota_exceeded"


class ContextOverflow(ModelError):
    code = "context_overflow"
