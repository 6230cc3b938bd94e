"""`runlane dev`: the gateway in this process, beside a worker that is replaced when its code changes."""

import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import watchfiles

from runlane.cli import stand_in
from runlane.cli.child import Child
from runlane.cli.local_stack import local_stack
from runlane.cli.output import remark, write
from runlane.client.blocking import Client
from runlane.gateway.serving import run_gateway
from runlane.testing import ScriptedModel
from runlane_schemas.errors import UsageError
from runlane_workers.logs import configure_logs
from runlane_workers.settings import Settings

HOST = "127.0.0.1"
TICK_MS = 200


def develop(worker_arguments: Sequence[str], folder: Path, port: int) -> None:
    if not folder.is_dir():
        raise UsageError(f"there is no folder {folder}")
    os.environ.setdefault("RUNLANE_GRACE_SECONDS", "1")  # the next worker resumes what is unfinished
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"  # cached bytecode misses a second edit within a second
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    model = ScriptedModel(stand_in.reply, token_delay_seconds=0.03)
    with suppress(KeyboardInterrupt), local_stack(model) as options:
        settings = Settings.load()
        configure_logs(settings.log_level)
        Client().status()  # no edit would mend a Redis that is away
        with _reloading([*options, *worker_arguments], folder):
            write(f"Console: http://{HOST}:{port}/\n")
            run_gateway(settings, HOST, port)


@contextmanager
def _reloading(arguments: Sequence[str], folder: Path) -> Iterator[None]:
    stop = threading.Event()
    thread = threading.Thread(target=_keep_a_worker, args=[arguments, folder, stop], daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _keep_a_worker(arguments: Sequence[str], folder: Path, stop: threading.Event) -> None:
    ticks = watchfiles.watch(
        folder,
        watch_filter=watchfiles.PythonFilter(),
        stop_event=stop,
        rust_timeout=TICK_MS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    next(ticks, None)  # the watch begins here, so no edit falls between it and the first import
    child: Child | None = Child(arguments)
    for changes in ticks:
        if changes:
            remark(f"{os.path.relpath(min(path for _, path in changes))} changed; reloading")
        if child and (changes or child.process.poll() is not None):
            child.stop()
            child = None
            if not changes:
                remark("the worker has stopped; save a file to start it again")
        if changes:
            child = Child(arguments)
    if child:
        child.stop()
