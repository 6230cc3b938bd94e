"""Celery's pool for Runlane: one event loop, in a thread, that holds every run."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import uvloop
from celery.concurrency.base import BasePool

from runlane_workers.worker import Worker


class LoopThread:
    def __init__(self, worker: Worker, on_stopped: Callable[[], None]) -> None:
        self.worker, self.loop = worker, uvloop.new_event_loop()
        self.failure: BaseException | None = None
        self._ready: Future[None] = Future()
        self._on_stopped = on_stopped
        self._thread = threading.Thread(target=self._run, name="runlane-loop", daemon=True)

    def start(self) -> None:
        """Returns once the worker serves, or raises the reason that it cannot."""
        self._thread.start()
        self._ready.result()

    def ask_to_stop(self) -> None:
        self.loop.call_soon_threadsafe(self.worker.stop)

    def stop(self) -> None:
        self.loop.call_soon_threadsafe(self.worker.stopping.set)
        self._thread.join()

    def _run(self) -> None:
        asyncio.set_event_loop(self.loop)
        serving = self.loop.create_task(self.worker.serve(lambda: self._ready.set_result(None)))
        serving.add_done_callback(lambda _: self.loop.stop())
        while not serving.done():
            # asyncio lets these two out of the loop, though the task that raised them has taken them too.
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()
        self.failure = serving.exception()
        if not self._ready.done():
            self._ready.set_exception(self.failure or RuntimeError("the worker stopped as it started"))
        self._on_stopped()


def pool_class(thread: LoopThread) -> type[BasePool]:
    class AsyncioPool(BasePool):
        """Runs reach the loop by the store's claim, so Celery has nothing to hand to `on_apply`."""

        def on_stop(self) -> None:
            thread.stop()

        on_terminate = on_stop

        def _get_info(self) -> dict[str, Any]:
            slots = thread.worker.runner.slots
            return {
                "implementation": "runlane:asyncio",
                "max-concurrency": slots.total,
                "running": slots.used,
            }

    return AsyncioPool
