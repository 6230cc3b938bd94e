"""Keeps a worker's lease from a thread of its own, and watches the event loop for blocking code."""

import asyncio
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress

import structlog

from runlane_schemas.errors import RunlaneError
from runlane_workers.settings import Settings
from runlane_workers.store.batcher import Batcher, Op, op

log = structlog.get_logger("runlane")

BEATS_PER_LEASE = 8
WATCH_SECONDS = 0.25
REPORT_BLOCK_SECONDS = 1
EXIT_BLOCKED = 70


class Heartbeat:
    """Made on the loop that it watches. Blocking code delays runs, but does not make them run twice."""

    def __init__(
        self, main: Batcher, settings: Settings, registration: Op, on_rejoin: Callable[[], None]
    ) -> None:
        self.is_in_touch = True
        self.blocked_seconds = 0.0
        self._main, self._settings = main, settings
        self._registration, self._on_rejoin = registration, on_rejoin
        self._watched, self._watched_thread = asyncio.get_running_loop(), threading.get_ident()
        self._loop, self._stopped = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="runlane-heartbeat", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopped.set)
        self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._until_stopped())

    async def _until_stopped(self) -> None:
        batcher = Batcher(self._main.address, self._main.namespace, on_outage=self._note_outage)
        tasks = [asyncio.create_task(self._beat(batcher)), asyncio.create_task(self._watch(batcher))]
        await self._stopped.wait()
        for task in tasks:
            task.cancel()
        await batcher.close()

    def _note_outage(self, error: RunlaneError | None) -> None:
        self.is_in_touch = error is None

    async def _beat(self, batcher: Batcher) -> None:
        lease = self._settings.lease_seconds
        beat = op("beat", worker=self._main.sender, lease_ms=round(lease * 1000))
        while True:
            try:
                reply = await batcher.write(beat) or {}
                if reply.get("unknown"):
                    log.warning("this worker was taken for dead, and its runs were moved; it joins again")
                    await batcher.write(self._registration)
                    self._watched.call_soon_threadsafe(self._on_rejoin)
                for worker in reply.get("retired", ()):
                    log.warning("returned the runs of a silent worker", worker=worker)
            except RunlaneError as error:
                log.error("a heartbeat failed", error=str(error))
            await asyncio.sleep(lease / BEATS_PER_LEASE)

    async def _watch(self, batcher: Batcher) -> None:
        """Counts its own ticks, not time, so that a paused process is not taken for a blocked loop."""
        while self.blocked_seconds < self._settings.blocked_loop_seconds:
            self.blocked_seconds += WATCH_SECONDS
            if self.blocked_seconds == REPORT_BLOCK_SECONDS + WATCH_SECONDS:
                log.warning("the event loop is blocked", stack=self._stack())
            self._watched.call_soon_threadsafe(setattr, self, "blocked_seconds", 0.0)
            await asyncio.sleep(WATCH_SECONDS)
        log.error("the event loop stayed blocked, so this worker exits", stack=self._stack())
        with suppress(RunlaneError, TimeoutError):
            await asyncio.wait_for(batcher.write(op("leave", worker=self._main.sender, crashed=True)), 2)
        os._exit(EXIT_BLOCKED)

    def _stack(self) -> str:
        return "".join(traceback.format_stack(sys._current_frames()[self._watched_thread]))
