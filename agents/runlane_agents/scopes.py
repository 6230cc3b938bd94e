"""Gives every step the same place, and the same turn to return, on each attempt."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from contextvars import Context, ContextVar, copy_context
from typing import Any
from urllib.parse import quote

from runlane_schemas.errors import UsageError
from runlane_schemas.messages import Usage
from runlane_schemas.runs import Effect, Record

# Loop iterations that a result needs to travel through `wait_for`, `wait` or `as_completed`.
SETTLING_TICKS = 6
MAX_PATIENCE_SECONDS = 30
NO_USAGE = Usage()
# The callbacks by which `timeout`, `wait_for`, `wait` and `as_completed` run out.
_ASYNCIO_TIMEOUTS = ("_on_timeout", "_release_waiter", "_handle_timeout")


class Level:
    """The steps directly inside one step, or inside `process`.

    When they run in several tasks, their results are let through one at a time in recorded order, so
    that a race has the same winner on every attempt.
    """

    def __init__(self, place: str, recorded: Iterable[tuple[str, Record]], outer: "Level | None") -> None:
        self.place, self.outer = place, outer
        self.effects: list[Effect] = []
        self.deadlines: list[asyncio.TimerHandle] = []
        self.forked = self.failed = False
        self.in_flight = 0
        self.enclosed = bool(place)
        """Whether a step is waiting on these, and so is at work only as long as they are."""
        self.keys: set[str] = set()
        self.usage = NO_USAGE
        self._line = deque(recorded) if recorded else None
        self._arrived: dict[str, asyncio.Future[None]] = {}
        self._pausing = False
        self._timer: asyncio.TimerHandle | None = None

    def keep(self, *effects: Effect) -> None:
        """What outlives its step hands its effects to the step around it, unless that try failed."""
        if self.enclosed or not self.outer:
            self.effects.extend(effects)
        elif not self.failed:
            self.outer.keep(*effects)

    def effects_so_far(self) -> list[Effect]:
        return [*self.outer.effects_so_far(), *self.effects] if self.outer else self.effects

    def has_deadline(self, now: float) -> bool:
        """Whether code at this level is inside a `wait_for` or `timeout` that has yet to run out."""
        self.deadlines = [each for each in self.deadlines if not each.cancelled() and each.when() > now]
        return bool(self.deadlines)

    async def take_turn(self, place: str, record: Record, *, live: bool) -> None:
        if not self.forked:
            while self._line and not live and self._line.popleft()[0] != place:
                pass
            return
        if self._line is None:
            self._line = deque()
        if live or not self._line or record.order < self._line[0][1].order:
            (self._line.append if live else self._line.appendleft)((place, record))
        turn = self._arrived[place] = asyncio.get_running_loop().create_future()
        self._advance()
        await turn

    def _advance(self) -> None:
        if self._pausing or not self._line or not self._arrived:
            return
        place, record = self._line[0]
        if place in self._arrived:
            self._release_first()
        elif self._timer is None:
            # Code that has changed may never reach this step again.
            patience = min(record.offset_seconds, MAX_PATIENCE_SECONDS) + 1
            self._timer = asyncio.get_running_loop().call_later(patience, self._release_first)

    def _release_first(self) -> None:
        assert self._line
        if self._timer:
            self._timer.cancel()
            self._timer = None
        turn = self._arrived.pop(self._line.popleft()[0], None)
        if turn and not turn.done():
            turn.set_result(None)
        self._pause(SETTLING_TICKS)

    def _pause(self, ticks: int) -> None:
        self._pausing = ticks > 0
        if ticks:
            asyncio.get_running_loop().call_soon(self._pause, ticks - 1)
        else:
            self._advance()


class Scope:
    """Numbers the steps of one task within one level."""

    __slots__ = ("_counts", "level", "prefix")

    def __init__(self, prefix: str, level: Level) -> None:
        self.prefix, self.level = prefix, level
        self._counts: dict[str, int] = {}

    def next(self, series: str = "") -> str:
        """Each series counts alone, so that an extra progress event or library task moves no step."""
        count = self._counts[series] = self._counts.get(series, 0) + 1
        return f"{self.prefix}{series}{count}"

    def keyed(self, key: str) -> str:
        if key in self.level.keys:
            raise UsageError(f"two steps have the key {key!r}; give each its own")
        self.level.keys.add(key)
        return f"{self.level.place}[{quote(key)}]"

    def branch(self, place: str) -> "Scope":
        return Scope(f"{place}.", self.level)


current_scope: ContextVar[Scope] = ContextVar("runlane_scope")


def scope_tasks(loop: asyncio.AbstractEventLoop) -> None:
    """Give each task that a run creates on this loop a scope of its own, and note the run's timeouts."""
    if loop.get_task_factory() is not _scoped_task:
        loop.set_task_factory(_scoped_task)  # type: ignore[arg-type]
        vars(loop).update(call_at=_noting(loop.call_at), call_later=_noting(loop.call_later))


def _noting(schedule: Callable[..., asyncio.TimerHandle]) -> Callable[..., asyncio.TimerHandle]:
    def call(when: float, callback: Any, *args: Any, context: Context | None = None) -> asyncio.TimerHandle:
        timer, scope = schedule(when, callback, *args, context=context), current_scope.get(None)
        if scope and not scope.level.outer and getattr(callback, "__name__", "") in _ASYNCIO_TIMEOUTS:
            scope.level.deadlines.append(timer)
        return timer

    return call


def _scoped_task(
    loop: asyncio.AbstractEventLoop,
    coro: Coroutine[Any, Any, Any],
    context: Context | None = None,
    **options: Any,
) -> asyncio.Task[Any]:
    scope = current_scope.get(None) if context is None else context.get(current_scope)
    if scope is not None:
        scope.level.forked = True
        context = copy_context() if context is None else context.copy()
        context.run(current_scope.set, scope.branch(scope.next(f"{getattr(coro, '__name__', 'task')}-")))
    return asyncio.Task(coro, loop=loop, context=context, **options)


_as_completed = asyncio.as_completed


def _as_completed_in_order(fs: Iterable[Any], *, timeout: float | None = None) -> Any:
    """The original starts its coroutines in the order of a set, which differs between processes."""
    if current_scope.get(None) is not None:
        fs = [asyncio.ensure_future(each) for each in dict.fromkeys(fs)]
    return _as_completed(fs, timeout=timeout)


asyncio.as_completed = _as_completed_in_order
