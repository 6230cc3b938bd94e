"""Runs each step once. On a later attempt, a recorded step returns what it returned before."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, NoReturn, TypeVar

import structlog
from pydantic import TypeAdapter, ValidationError

from runlane_agents.host import Failed, Host, Outcome, Run
from runlane_agents.parking import LINGER_SECONDS_PER_STEP, Parking
from runlane_agents.recording import is_recorded, rebuild_error, record_error
from runlane_agents.scopes import NO_USAGE, Level, Scope, current_scope
from runlane_schemas.errors import ErrorInfo, TransientError, explain
from runlane_schemas.messages import Usage
from runlane_schemas.runs import MARK, Record

T = TypeVar("T")
log = structlog.get_logger("runlane")

FIRST_BACKOFF_SECONDS = 1
MAX_BACKOFF_SECONDS = 60


@dataclass(slots=True)
class Step(Generic[T]):
    kind: str
    name: str
    body: Callable[[str, Record], Awaitable[T]]
    """Does the work, given the step's place and its open record."""
    adapter: TypeAdapter[T]
    args: str = ""
    retries: int = 0
    """Further tries after any exception. A `TransientError` gets the agent's retries regardless."""
    recover: Callable[[BaseException], T] | None = None
    """Turns the last try's exception into a result."""
    settled: Callable[[str, Record, T], None] | None = None
    """Makes the writes that must land together with the result."""


class Journal:
    """One attempt's view of the run's records."""

    def __init__(self, run: Run, host: Host, end: Callable[[Outcome], None]) -> None:
        self.records = records = run.records
        self.transient_retries = 0
        self.closed = False
        self._host, self._end = host, end
        self._began = host.now()
        self._order = 0
        self._tasks: dict[str, asyncio.Task[Any] | None] = {}
        self._settled: defaultdict[str, list[tuple[str, Record]]] = defaultdict(list)
        for place, record in sorted(records.items(), key=lambda item: item[1].order):
            self._order = record.order
            if record.state != "open" and record.kind != MARK and not record.abandoned:
                self._settled[record.within].append((place, record))
        self.root = Level("", self._settled.get("", ()), None)
        self.parking = Parking(run.signals, self.root, end, host.rest)

    async def step(self, step: Step[T], *, key: str | None = None, series: str = "") -> T:
        """Return the step's result once it is durable. A crash before that runs the step again."""
        if self.closed:
            raise asyncio.CancelledError
        scope = current_scope.get()
        place, level = scope.next(series) if key is None else scope.keyed(key), scope.level
        live = place in self._tasks
        while other := self._tasks.get(place):  # an earlier try of the step around it left it running
            await asyncio.wait([other], timeout=0.05)
        record = self._find(place, step, level)
        self._enter(place, level)
        try:
            if record.abandoned:
                await asyncio.sleep(record.seconds * 2 + 1)  # what cancelled it before should do so again
                record.abandoned, live = False, True
            if record.state == "open":
                live = True
                await self._perform(place, record, step)
                await self._host.saved()
            elif record.inherited:
                self._adopt(place, record, step)
            await level.take_turn(place, record, live=live)
        except asyncio.CancelledError:
            self._abandon(place, record)
            raise
        finally:
            self._leave(place, record, level)
        if record.usage:
            level.usage = record.usage if level.usage is NO_USAGE else level.usage + record.usage
        if record.effects:
            level.keep(*record.effects)
        return self._result(place, record, step)

    def mark(self, place: str) -> bool:
        """Record that the event of this place has been sent. False if it already was."""
        if self.closed or place in self.records:
            return False
        self._settle(place, Record(kind=MARK, state="done"))
        return True

    def save(self, place: str, record: Record) -> None:
        if not self.closed:
            self.records[place] = record
            self._host.record(place, record)

    def stream(self, type: str, place: str, record: Record, text: str) -> None:
        if self.closed:
            raise asyncio.CancelledError
        if not record.streamed:
            record.streamed = True
            self.save(place, record)
        self._host.stream(type, place, text)

    def reset(self, place: str, record: Record) -> None:
        """Tell subscribers to drop what this step has streamed."""
        if record.streamed and not self.closed:
            record.streamed = False
            self.save(place, record)
            self._host.emit("reset", step=place)

    def back_off(self, place: str, record: Record, error: BaseException, retries: int = 0) -> bool:
        """Book another try, if this error deserves one."""
        if isinstance(error, TransientError) and not error.lasting:
            retries = max(retries, self.transient_retries)
        if record.tries >= retries or is_recorded(error):
            return False
        ceiling = min(FIRST_BACKOFF_SECONDS * 2 ** min(record.tries, 16), MAX_BACKOFF_SECONDS)
        record.tries += 1
        record.wake_at = self._host.now() + random.uniform(ceiling / 2, ceiling)
        self.save(place, record)
        log.warning("trying again", step=record.name, tries=record.tries, error=type(error).__name__)
        return True

    async def sit_out(self, record: Record) -> None:
        """Wait for the back-off that has been booked, if any is left."""
        if (seconds := record.wake_at - self._host.now()) > 0:
            await self.parking.until_time(record.wake_at, seconds)

    @contextmanager
    def asking_for(self, signal: str) -> Iterator[None]:
        """If the agent's own code gives up on what is inside, the child or the approval is withdrawn."""
        try:
            yield
        except asyncio.CancelledError:
            if not self.closed:
                self._host.withdraw(signal)
            raise

    def usage(self) -> Usage:
        spent = [r.usage for r in self.records.values() if r.usage and r.kind in ("model", "child")]
        return sum(spent[1:], spent[0]) if spent else NO_USAGE

    def close(self) -> None:
        """End the attempt. Only tasks inside a step are cancelled: others may be a shared library's."""
        self.closed = True
        self.parking.stir()
        self._end = self.parking.suspend = _ignore  # no cycle is left through the attempt
        for task in self._tasks.values():
            if task and task is not asyncio.current_task():
                task.cancel()

    def _find(self, place: str, step: Step[Any], level: Level) -> Record:
        record = self.records.get(place)
        if record and (record.kind, record.name, record.args) == (step.kind, step.name, step.args):
            return record
        if record and not record.inherited:
            same = (record.kind, record.name) == (step.kind, step.name)
            now = "has other arguments" if same else f"is {step.kind} {step.name!r}"
            self._mismatch(f"step {place} was {record.kind} {record.name!r} and now {now}")
        if record and record.kind != "dropped":  # what followed it in the retried run rested on it
            for later in [p for p, r in self.records.items() if r.inherited and r.order >= record.order]:
                self.save(later, Record(kind="dropped", inherited=True))
        began = self._host.now()
        return Record(
            kind=step.kind,
            name=step.name,
            args=step.args,
            within=level.place,
            began=round(began, 3),
            offset_seconds=round(began - self._began, 1),
        )

    def _mismatch(self, what: str) -> NoReturn:
        advice = "code outside steps must do the same on every attempt; put what varies in ctx.step"
        self._end(Failed(ErrorInfo(code="replay_mismatch", message=f"{what}: {advice}"), self.usage()))
        raise asyncio.CancelledError

    def _enter(self, place: str, level: Level) -> None:
        self._tasks[place] = asyncio.current_task()
        level.in_flight += 1
        if not level.enclosed or level.in_flight > 1:  # the first stands in for the step around it
            self.parking.working(+1)

    def _leave(self, place: str, record: Record, level: Level) -> None:
        del self._tasks[place]
        # A replay waits out an abandoned step again.
        self.parking.linger_seconds += record.seconds if record.abandoned else LINGER_SECONDS_PER_STEP
        level.in_flight -= 1
        if not level.enclosed or level.in_flight:
            self.parking.working(-1)

    async def _perform(self, place: str, record: Record, step: Step[T]) -> None:
        while True:
            if record.tries:
                await self.sit_out(record)
            try:
                value = await self._try(place, record, step)
                record.value = step.adapter.dump_json(value, by_alias=True, warnings=False).decode()
            except BaseException as error:
                if self.closed or isinstance(error, GeneratorExit) or _is_cancelling(error):
                    raise
                self.reset(place, record)
                if self.back_off(place, record, error, step.retries):
                    self._reopen_within(place)
                    continue
                log.warning("step failed", kind=step.kind, step=step.name, exc_info=error)
                if step.recover is None:
                    record.state, record.error = "failed", record_error(error)
                    return self._settle(place, record)
                value = step.recover(error)
                record.value = step.adapter.dump_json(value).decode()
            record.state = "done"
            self._settle(place, record)
            if step.settled:
                step.settled(place, record, value)
            return None

    async def _try(self, place: str, record: Record, step: Step[T]) -> T:
        inner = Level(place, self._settled.get(place, ()), current_scope.get().level)
        outer = current_scope.set(Scope(f"{place}.", inner))
        try:
            with self._host.span(record):
                return await step.body(place, record)
        except BaseException:
            inner.failed = True
            raise
        finally:
            current_scope.reset(outer)
            inner.enclosed = False
            if inner.in_flight:
                self.parking.working(+1)
            if inner.effects or record.effects:
                record.effects = tuple(inner.effects)
            if inner.usage is not NO_USAGE:
                record.usage = inner.usage

    def _settle(self, place: str, record: Record) -> None:
        if self.closed:
            raise asyncio.CancelledError
        self._order += 1
        record.order = self._order
        if record.began:
            record.seconds = round(self._host.now() - record.began, 3)
        if record.within:  # the step around it may be tried again in this attempt
            self._settled[record.within].append((place, record))
        self.save(place, record)

    def _adopt(self, place: str, record: Record, step: Step[T]) -> None:
        """Make a retried run's step this run's own, with the events that go with it."""
        if step.settled and record.state == "done":
            step.settled(place, record, self._result(place, record, step))
        record.inherited = False
        self.save(place, record)

    def _abandon(self, place: str, record: Record) -> None:
        if not record.abandoned:
            record.abandoned = True
            record.seconds = round(min(self._host.now() - record.began, self._host.now() - self._began), 3)
            self.save(place, record)
            self.reset(place, record)

    def _reopen_within(self, place: str) -> None:
        """What a try's timeout cut off is for the next try to do, not to wait out."""
        for nested, record in self.records.items():
            if record.abandoned and nested.startswith((f"{place}.", f"{place}[")):
                record.abandoned = False
                self.save(nested, record)

    def _result(self, place: str, record: Record, step: Step[T]) -> T:
        if record.error:
            raise rebuild_error(record.error)
        try:
            return step.adapter.validate_json(record.value)
        except ValidationError as error:
            self._mismatch(f"the result of {step.name!r} at {place} does not fit its type ({explain(error)})")


def _is_cancelling(error: BaseException) -> bool:
    """A `CancelledError` that nobody asked of this task is a fault like any other."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling() > 0


def _ignore(outcome: Outcome) -> None:
    pass
