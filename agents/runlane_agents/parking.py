"""Knows when a run has nothing left to do but wait, and whether it can then give up its slot."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from runlane_agents.host import Suspended
from runlane_agents.scopes import SETTLING_TICKS, Level

T = TypeVar("T")

# A resume replays every step. Lingering in proportion first keeps a long run's cost linear.
LINGER_SECONDS_PER_STEP = 0.02
MIN_LINGER_SECONDS, MAX_LINGER_SECONDS = 0.5, 60
RECONSIDER_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Wait:
    reason: str
    signal: str | None = None
    until: float | None = None


class Parking:
    """Counts steps at work. With none at work and some parked, the run is suspended.

    It rests in memory instead while a resume would repeat a user's function, or restart their timeout.
    """

    def __init__(
        self,
        signals: dict[str, str],
        root: Level,
        suspend: Callable[[Suspended], None],
        rest: Callable[[Suspended | None], None],
    ) -> None:
        self.linger_seconds = 0.0
        self.suspend = suspend
        self._signals, self._root, self._rest = signals, root, rest
        self._working = self._changes = self._pins = 0
        self._parked: dict[asyncio.Future[None], Wait] = {}
        self._by_signal: dict[str | None, asyncio.Future[None]] = {}
        self._resting: asyncio.TimerHandle | None = None

    def working(self, change: int) -> None:
        self._working += change
        self.stir()
        if self._parked and not self._working:
            self._once_still(self._begin_waiting, self._changes)

    def stir(self) -> None:
        self._changes += 1
        if self._resting:
            self._resting.cancel()
            self._resting = None
            self._rest(None)

    async def pinned(self, work: Awaitable[T]) -> T:
        """Keeps the run from being suspended, which would make the work start again."""
        self._pins += 1
        try:
            return await work
        finally:
            self._pins -= 1

    async def until_signal(self, reason: str, signal: str) -> str:
        """Called by a step at work. If the run is suspended meanwhile, the next attempt enters it anew."""
        if signal not in self._signals:
            self._by_signal[signal] = arrived = asyncio.get_running_loop().create_future()
            await self._park(arrived, Wait(reason, signal))
        return self._signals[signal]

    async def until_time(self, wake_at: float, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        due = loop.create_future()
        alarm = loop.call_later(seconds, self._unpark, due)
        try:
            await self._park(due, Wait("retry", until=wake_at))
        finally:
            alarm.cancel()

    def deliver(self, signal: str, value: str) -> None:
        self._signals[signal] = value
        if parked := self._by_signal.get(signal):
            self._unpark(parked)

    def skip_to(self, time: float) -> None:
        for parked, wait in self._parked.items():
            if wait.until and wait.until <= time:
                self._unpark(parked)

    def _unpark(self, parked: asyncio.Future[None]) -> None:
        if not parked.done():
            self.stir()
            parked.set_result(None)

    async def _park(self, parked: asyncio.Future[None], wait: Wait) -> None:
        self._parked[parked] = wait
        self.working(-1)
        try:
            await parked
        finally:
            del self._parked[parked]
            self._by_signal.pop(wait.signal, None)
            self.working(+1)

    def _once_still(self, then: Callable[[], None], changes: int, ticks: int = 2 * SETTLING_TICKS) -> None:
        """Other tasks may be on their way to a step, or have just been woken by a timeout."""
        if changes == self._changes and ticks:
            asyncio.get_running_loop().call_soon(self._once_still, then, changes, ticks - 1)
        elif changes == self._changes:
            then()

    def _begin_waiting(self) -> None:
        waits = list(self._parked.values())
        signals = [wait.signal for wait in waits if wait.signal]
        wake_at = min((wait.until for wait in waits if wait.until), default=None)
        lingers = waits[0].reason in ("children", "rate_limit") and self.linger_seconds >= MIN_LINGER_SECONDS
        seconds = min(self.linger_seconds, MAX_LINGER_SECONDS) if lingers else 0
        self._suspend_or_rest(
            Suspended(waits[0].reason, signals, wake_at), asyncio.get_running_loop().time() + seconds
        )

    def _suspend_or_rest(self, outcome: Suspended, linger_until: float) -> None:
        loop, had_deadline = asyncio.get_running_loop(), bool(self._root.deadlines)
        if self._pins or loop.time() < linger_until or self._root.has_deadline(loop.time()):
            if not self._resting:
                self._rest(outcome)
            self._resting = loop.call_later(RECONSIDER_SECONDS, self._suspend_or_rest, outcome, linger_until)
        elif had_deadline:  # it may have run out just now
            self._once_still(lambda: self.suspend(outcome), self._changes)
        else:
            self.suspend(outcome)
