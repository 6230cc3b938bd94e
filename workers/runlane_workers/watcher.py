"""The seams where metrics, traces and Celery's events look on. These bases do nothing."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from runlane_agents.host import Outcome, Run
from runlane_schemas.runs import Record

if TYPE_CHECKING:
    from runlane_workers.host import RedisHost

_NO_SPAN = nullcontext()


class Watcher:
    """Called on the event loop, so each method must be quick."""

    def started(self, held: "RedisHost") -> None: ...

    def first_chunk(self, held: "RedisHost") -> None: ...

    def recorded(self, held: "RedisHost", record: Record) -> None: ...

    def ended(self, held: "RedisHost", outcome: Outcome | None) -> None:
        """`outcome` is None when the attempt was dropped: cancelled, handed back or lost."""


class Tracer:
    def span(self, run: Run, record: Record) -> AbstractContextManager[object]:
        return _NO_SPAN

    def traceparent(self, run: Run) -> str | None:
        return run.assignment.traceparent
