"""What an attempt needs from the place where it runs, and how it can end."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from runlane_agents.memory import Changes, Memory, Page
from runlane_schemas.errors import ErrorInfo
from runlane_schemas.messages import FileInfo, Message, Summary, ToolCall, Usage
from runlane_schemas.runs import Assignment, Preset, Record


@dataclass(slots=True)
class Run:
    """A run as it stood when this attempt claimed it."""

    id: str
    assignment: Assignment
    seed: str
    """What its offspring's ids derive from. Unlike its id, no later run can have it again."""
    attempt: int = 1
    preset: Preset | None = None
    records: dict[str, Record] = field(default_factory=dict)
    signals: dict[str, str] = field(default_factory=dict)
    """What arrived while it waited, as JSON: children's final events and answers to approvals."""
    window: Page = field(default_factory=Page)
    summary: Summary = field(default_factory=Summary)


@dataclass(slots=True)
class Completed:
    output_json: str
    usage: Usage
    finish_reason: str | None
    changes: Changes
    jobs: list[Assignment]


@dataclass(slots=True)
class Suspended:
    """The run goes on when one of the signals arrives, or at `wake_at`."""

    reason: str
    signals: list[str]
    wake_at: float | None


@dataclass(slots=True)
class Failed:
    error: ErrorInfo
    usage: Usage | None = None


Outcome = Completed | Suspended | Failed


class Host(Protocol):
    """One attempt's link to the store. Writes made without an `await` between them land together."""

    def now(self) -> float:
        """The store's clock, in seconds since the epoch."""

    def memory(self, conversation_id: str) -> Memory: ...

    def stream(self, type: str, step: str, text: str) -> None:
        """Send a `chunk` or `reasoning` event, which may be joined with its neighbours."""

    def emit(self, type: str, **fields: Any) -> None: ...

    def record(self, place: str, record: Record) -> None: ...

    def draft(self, rank: str, message: Message) -> None:
        """Set one of the messages that the history gets, in order of rank, however the run ends."""

    async def saved(self) -> None:
        """Return once every write so far is durable."""

    def rest(self, waiting: Suspended | None) -> None:
        """The run only waits, but stays in memory and wants its signals delivered. None ends that."""

    async def start(self, assignment: Assignment) -> None:
        """Start a child or job, unless it exists. A child's final event is the signal named by its id."""

    async def ask(self, call: ToolCall, seconds: float) -> None:
        """Ask for approval, unless already asked. The answer is the signal `approval <call id>`."""

    def withdraw(self, signal: str) -> None:
        """Nobody waits for this any more: cancel the child, or take back the request for approval."""

    async def permit(self, models: Sequence[str], tokens: int, ticket: str) -> str | None:
        """Name the first model that may be called now, or join a line and get the signal `ticket`."""

    def settle_tokens(self, model: str, surplus: int) -> None:
        """Correct the estimate that `permit` was given."""

    async def cool(self, model: str, seconds: float) -> None:
        """Keep every worker off this model for a while."""

    async def spend(self, steps: int, tokens: int) -> tuple[int, int]:
        """Report this run's own totals, and get those of its whole family."""

    async def put(self, key: str, value_json: str) -> None: ...

    async def get(self, key: str) -> str | None: ...

    async def file_info(self, file_id: str) -> FileInfo | None:
        """None unless the file exists and belongs to the run's user."""

    async def file_data(self, file_id: str) -> bytes: ...

    def span(self, record: Record) -> AbstractContextManager[object]:
        """Trace the attempt, or one try of a step."""

    def traceparent(self) -> str | None:
        """The trace context for a run started from here."""
