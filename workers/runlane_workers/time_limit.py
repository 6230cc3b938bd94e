"""A request's `timeout`, which counts only running time."""

import asyncio
from collections.abc import Callable

from runlane_agents.host import Failed
from runlane_schemas.errors import ErrorInfo


class TimeLimit:
    """Runs from when it is made."""

    def __init__(self, seconds: float, used_seconds: float, end: Callable[[Failed], None]) -> None:
        self._too_long = Failed(
            ErrorInfo(code="timeout", message=f"the run took more than {seconds:g} seconds")
        )
        self._loop, self._end = asyncio.get_running_loop(), end
        self._stopped_at = self._loop.time()
        self._due_at = self._stopped_at + seconds - used_seconds
        self.resume()

    def stop(self) -> None:
        self._stopped_at = self._loop.time()
        self._alarm.cancel()

    def resume(self) -> float:
        """Returns how long it was stopped."""
        stopped_for = self._loop.time() - self._stopped_at
        self._due_at += stopped_for
        self._alarm = self._loop.call_at(self._due_at, self._end, self._too_long)
        return stopped_for
