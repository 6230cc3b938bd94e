"""Knows when a run has nothing left to do but wait, so that it can give up its slot."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from runlane_agents.host import Suspended
from runlane_agents.scopes import SETTLING_TICKS


@dataclass(frozen=True, slots=True)
class Wait:
    reason: str
    signal: str | None = None
    until: float | None = None


class Parking:
    """Counts steps at work. With none at work and some parked, the run is suspended."""

    __slots__ = ("_changes", "_parked", "_suspend", "_working")

    def __init__(self, suspend: Callable[[Suspended], None]) -> None:
        self._suspend = suspend
        self._working = 0
        self._changes = 0
        self._parked: dict[asyncio.Future[None], Wait] = {}

    def working(self, change: int) -> None:
        self._working += change
        self._changes += 1
        if self._parked and not self._working:
            self._suspend_if_still(self._changes, 2 * SETTLING_TICKS)

    async def park(self, wait: Wait, resume_in_seconds: float | None = None) -> None:
        """Called by a step at work. Returns only if siblings keep the run going for that long."""
        parked = asyncio.get_running_loop().create_future()
        self._parked[parked] = wait
        self.working(-1)
        try:
            await asyncio.wait([parked], timeout=resume_in_seconds)
        finally:
            del self._parked[parked]
            self.working(+1)

    def _suspend_if_still(self, changes: int, ticks: int) -> None:
        if changes != self._changes:
            return
        if ticks:  # other tasks may be on their way to a step
            asyncio.get_running_loop().call_soon(self._suspend_if_still, changes, ticks - 1)
            return
        waits = list(self._parked.values())
        signals = [wait.signal for wait in waits if wait.signal]
        wake_at = min((wait.until for wait in waits if wait.until), default=None)
        self._suspend(Suspended(waits[0].reason, signals, wake_at))
