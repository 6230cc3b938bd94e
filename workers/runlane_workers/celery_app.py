"""Makes a worker a Celery worker: `inspect`, `revoke`, `shutdown`, events and Flower."""

import os
from collections import deque
from typing import Any

import structlog
from celery import Celery
from celery.worker import state
from celery.worker.control import control_command, inspect_command
from kombu import Queue
from kombu.utils.functional import maybe_list

from runlane_agents.host import Completed, Failed, Outcome, Suspended
from runlane_schemas.errors import printable
from runlane_workers.celery_messages import TASK_NAME
from runlane_workers.host import RedisHost
from runlane_workers.pool import LoopThread, pool_class
from runlane_workers.store.batcher import op
from runlane_workers.transport import broker_settings
from runlane_workers.watcher import Watcher
from runlane_workers.worker import Worker

log = structlog.get_logger("runlane")

EVENT_SECONDS = 0.25

# Celery would answer "ok" to some of these, and change nothing.
_UNSUPPORTED = {
    "revoke_by_stamped_headers": "revoke by id",
    "rate_limit": "set RUNLANE_LIMITS",
    "time_limit": "set `timeout` on the request",
    **dict.fromkeys(("add_consumer", "cancel_consumer"), "start it with --agents"),
    **dict.fromkeys(("pool_grow", "pool_shrink", "pool_restart", "autoscale"), "start it with --concurrency"),
}


def celery_worker(thread: LoopThread) -> Any:
    worker = thread.worker
    app = _app(worker)
    hostname = f"runlane@{worker.id}"
    _answer_for_runs(thread, hostname)
    for name, advice in _UNSUPPORTED.items():
        _refuse(name, advice)
    controller: Any = app.WorkController(
        hostname=hostname,
        pool_cls=pool_class(thread),
        concurrency=worker.settings.concurrency,
        without_mingle=True,
        without_gossip=True,
    )
    events = TaskEvents(controller)
    worker.runner.shared.watchers.append(events)
    controller.timer.call_repeatedly(EVENT_SECONDS, events.send)
    return controller


def _app(worker: Worker) -> Celery:
    namespace, inbox = worker.settings.namespace, worker.batcher.key("inbox")
    app = Celery("runlane", set_as_current=False, fixups=[])
    app.conf.update(
        broker_settings(worker.address),
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        task_queues=[Queue(inbox, no_declare=True)],
        task_default_queue=inbox,
        accept_content=["json"],
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_prefetch_count_reduction=False,
    )
    if namespace != "runlane":  # stock clients find the default namespace on Celery's own channels
        app.conf.update(control_exchange=namespace, event_exchange=f"{namespace}.events")
    return app


def _answer_for_runs(thread: LoopThread, hostname: str) -> None:
    """Replace the control commands that would look at Celery's own, empty, list of tasks."""
    runner, batcher = thread.worker.runner, thread.worker.batcher

    @inspect_command(alias="dump_active")  # type: ignore[untyped-decorator,unused-ignore]
    def active(state: Any, **kwargs: Any) -> list[dict[str, Any]]:
        """List the runs in progress."""
        return [_as_task(held, hostname) for held in runner.held()]

    @inspect_command(variadic="ids")  # type: ignore[untyped-decorator,unused-ignore]
    def query_task(state: Any, ids: Any, **kwargs: Any) -> dict[str, Any]:
        """Look up runs in progress by id."""
        return {task["id"]: ("active", task) for task in active(state) if task["id"] in maybe_list(ids)}

    @inspect_command(alias="dump_tasks")  # type: ignore[untyped-decorator,unused-ignore]
    def registered(state: Any, **kwargs: Any) -> list[str]:
        """List the one task."""
        return [TASK_NAME]

    @control_command(variadic="task_id")  # type: ignore[untyped-decorator,unused-ignore]
    def revoke(state: Any, task_id: Any, **kwargs: Any) -> dict[str, str]:
        """Cancel runs, by run id or task id."""
        for each in maybe_list(task_id) or ():
            revoking = op("revoke", id=printable(str(each)))
            thread.loop.call_soon_threadsafe(batcher.submit, revoking, lambda result: None)
        return {"ok": f"cancelling {task_id}"}

    @control_command(variadic="task_id", args=[("signal", str)])  # type: ignore[untyped-decorator,unused-ignore]
    def terminate(state: Any, signal: str, task_id: Any, **kwargs: Any) -> Any:
        """Cancel runs, as `revoke` does."""
        return revoke(state, task_id)


def _refuse(name: str, advice: str) -> None:
    @control_command(name=name)  # type: ignore[untyped-decorator,unused-ignore]
    def refuse(state: Any, **kwargs: Any) -> dict[str, str]:
        """Not available on a Runlane worker."""
        log.warning("refused a Celery control command", command=name)  # most senders await no reply
        return {"error": f"a Runlane worker has no {name}; {advice}"}


def _as_task(held: RedisHost, hostname: str) -> dict[str, Any]:
    """Without the input, since anyone who can reach the broker may inspect it."""
    return {
        "id": held.run.id,
        "name": TASK_NAME,
        "type": TASK_NAME,
        "args": [{"agent": held.agent}],
        "kwargs": {},
        "hostname": hostname,
        "time_start": held.claimed_at,
        "acknowledged": True,
        "delivery_info": {},
        "worker_pid": os.getpid(),
    }


class TaskEvents(Watcher):
    """Reports runs as tasks once a monitor has turned events on. Celery's thread does the sending."""

    def __init__(self, controller: Any) -> None:
        self._controller = controller
        self._is_wanted = False
        self._unsent: deque[tuple[str, dict[str, Any]]] = deque(maxlen=10_000)

    def started(self, held: RedisHost) -> None:
        state.total_count[TASK_NAME] += 1
        if self._is_wanted:
            about = {"name": TASK_NAME, "args": repr([{"agent": held.agent}]), "kwargs": "{}"}
            self._unsent.append(
                ("task-received", {"uuid": held.run.id, "retries": held.run.attempt - 1, **about})
            )
            self._unsent.append(("task-started", {"uuid": held.run.id}))

    def ended(self, held: RedisHost, outcome: Outcome | None) -> None:
        if not self._is_wanted:
            return
        fields: dict[str, Any]
        match outcome:
            case Completed():
                kind, fields = "task-succeeded", {"runtime": held.now() - held.claimed_at}
            case Failed():
                kind, fields = "task-failed", {"exception": outcome.error.code}
            case Suspended():
                kind, fields = "task-retried", {"exception": f"waiting: {outcome.reason}"}
            case None:
                kind, fields = "task-revoked", {"terminated": True}
        self._unsent.append((kind, {"uuid": held.run.id, **fields}))

    def send(self) -> None:
        dispatcher = self._controller.consumer.event_dispatcher
        self._is_wanted = bool(dispatcher and (not dispatcher.groups or "task" in dispatcher.groups))
        while self._unsent and self._is_wanted:
            kind, fields = self._unsent.popleft()
            dispatcher.send(kind, **fields)
