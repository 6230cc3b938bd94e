"""What is stored about a run: what it was asked to do, and the steps that it took."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from runlane_schemas.ids import RunId
from runlane_schemas.messages import Usage
from runlane_schemas.requests import Request

MEMORY_TASK = "memory"
MARK = "mark"
"""The kind of record that only says that an event was sent."""


class Budget(BaseModel, frozen=True, extra="forbid"):
    """What a run and all its descendants may spend together."""

    depth: int = Field(default=5, ge=0)
    """Generations of child runs."""
    steps: int = Field(default=10_000, gt=0)
    """Model calls."""
    tokens: int | None = Field(default=None, gt=0)


class Assignment(Request):
    """A request as a worker gets it. Only Runlane sets the fields added here."""

    id: RunId | None = None
    kind: Literal["request", "child", "job"] = "request"
    task: str | None = None
    """For a job, the tool to run in the agent's place, or `MEMORY_TASK`."""
    call_id: str | None = None
    """For a job that the model started, its tool call."""
    budget: Budget | None = None
    origin: str | None = None
    """What its idempotency keys derive from in place of its id, so that a retry has the same ones."""

    @property
    def is_turn(self) -> bool:
        return self.kind == "request" and self.conversation_id is not None

    def stored(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


class RecordedError(BaseModel):
    classes: list[tuple[str, str]]
    """Module and name of the exception's class, then of its bases."""
    message: str
    args: list[Any] = Field(default_factory=list)
    attributes: dict[str, Any] = Field(default_factory=dict)


Effect = tuple[str, str]
"""A memory change or a deferred job, by name and as JSON, that is committed with the run's result."""


class Record(BaseModel):
    """One entry of a journal: a step, or the mark that an event was sent."""

    kind: str
    name: str = ""
    state: Literal["open", "done", "failed"] = "open"
    args: str = ""
    """A digest of the step's arguments."""
    within: str = ""
    """The place of the step that this one is nested in."""
    order: int = 0
    """Its rank among the run's settled records."""
    value: str = "null"
    """The result, as JSON."""
    error: RecordedError | None = None
    usage: Usage | None = None
    """Includes that of nested steps."""
    effects: tuple[Effect, ...] = ()
    """Those of its last try, nested steps included."""
    began: float = 0
    offset_seconds: float = 0
    """How far into its attempt the step was reached."""
    seconds: float = 0
    tries: int = 0
    """Failed tries so far; the next is due at `wake_at`."""
    wake_at: float = 0
    announced: bool = False
    """What must happen only once is done: its event is out, its child started, or its approval asked."""
    streamed: bool = False
    """Subscribers hold chunks of it."""
    abandoned: bool = False
    """The agent's own code cancelled it, as `wait_for` does."""
    inherited: bool = False
    """It comes from the run that this one retries."""

    def stored(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


def read_journal(stored: dict[str, str] | None) -> dict[str, Record]:
    """A run's records by place, from their stored form."""
    return {place: Record.model_validate_json(each) for place, each in stored.items()} if stored else {}


class Preset(BaseModel, extra="forbid"):
    """An agent and values for it, saved under a key of their own."""

    agent: str
    description: str = ""
    settings: dict[str, Any] = Field(default_factory=dict)
    prompt_input: dict[str, Any] = Field(default_factory=dict)


class AgentInfo(BaseModel):
    """An entry of the catalogue. In the last two schemas, `x-open` marks what a request may set."""

    key: str
    name: str
    description: str
    tools: list[str]
    accepts_files: bool
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    settings_schema: dict[str, Any]
    prompt_input_schema: dict[str, Any]
    preset: Preset | None = None
