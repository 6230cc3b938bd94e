"""A worker as a process: its limits, signals and exit status."""

import gc
import os
import resource
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

import structlog
from celery.worker import state

from runlane_agents.registry import Registry
from runlane_workers.celery_app import celery_worker
from runlane_workers.pool import LoopThread
from runlane_workers.settings import Settings
from runlane_workers.worker import Service, Worker

log = structlog.get_logger("runlane")

EXIT_SECONDS = 3


def run_worker(
    registry: Registry, settings: Settings, services: Sequence[Service], on_ready: Callable[[], None] | None
) -> int:
    """Serve until SIGTERM, SIGINT or Celery's `shutdown`. Call it from the main thread."""
    _allow_a_socket_for_every_run()

    def stop_celery() -> None:
        state.should_stop = 0  # type: ignore[assignment]
        # A tool stuck in its thread, or a silent broker, would keep the interpreter from exiting.
        deadline = threading.Timer(EXIT_SECONDS, os._exit, [1 if thread.failure else 0])
        deadline.daemon = True
        deadline.start()

    worker = Worker(registry, settings, services)
    thread = LoopThread(worker, stop_celery)
    controller = celery_worker(thread)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: thread.ask_to_stop())
    thread.start()
    if on_ready:
        on_ready()
    log.info("worker ready", worker=worker.id, agents=list(registry.agents), redis=worker.address.label)
    gc.freeze()  # what start-up loaded lives for good, and need not be scanned again
    gc.set_threshold(50_000, 10, 10)
    controller.start()
    thread.stop()
    if thread.failure:
        log.error("the worker failed", exc_info=thread.failure)
    return 1 if thread.failure or controller.exitcode else 0


def _allow_a_socket_for_every_run() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard < 0 else min(hard, 1 << 20)
    with suppress(ValueError):  # macOS has a lower ceiling than the one that it reports
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
