"""Prometheus metrics: what this worker has done, and what the store says of the whole deployment."""

import asyncio
from collections.abc import Iterator
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic_core import from_json

from runlane_agents.host import Failed, Outcome
from runlane_schemas.errors import ErrorCode, RunlaneError
from runlane_schemas.runs import Record
from runlane_workers.host import RedisHost
from runlane_workers.watcher import Watcher
from runlane_workers.worker import Worker

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
STORE_SECONDS = 2
ROUNDING_SECONDS = 0.002

_BUCKETS_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class Metrics(Watcher):
    """Has a registry of its own, so that it cannot collide with the user's metrics."""

    def __init__(self, worker: Worker) -> None:
        self._registry = CollectorRegistry()
        self._registry.register(_Readings(worker))
        ProcessCollector(registry=self._registry)
        self._attempts = self._counter("attempts", "Attempts ended here.", "outcome", "code")
        self._tokens = self._counter("tokens", "Tokens of recorded model calls.", "model", "kind")
        self._wait = self._histogram("start_wait", "From when a run was due until it first started.")
        self._first_chunk = self._histogram("first_chunk", "From when a run was due until its first chunk.")
        self._duration = self._histogram("attempt", "How long attempts held a slot.")

    def render(self) -> bytes:
        """Blocks on the store, so call it from a thread."""
        return generate_latest(self._registry)

    def started(self, held: RedisHost) -> None:
        if held.run.attempt == 1:
            self._wait.labels(held.agent).observe(max(0, held.claimed_at - held.due_at))

    def first_chunk(self, held: RedisHost) -> None:
        if held.run.attempt == 1:  # a later one may have waited days for an approval
            self._first_chunk.labels(held.agent).observe(max(0, held.now() - held.due_at))

    def recorded(self, held: RedisHost, record: Record) -> None:
        # A retried run records again the calls that it inherits, and those were counted when made.
        is_new = record.began + record.seconds > held.claimed_at - ROUNDING_SECONDS
        if record.kind == "model" and record.state == "done" and record.usage and is_new:
            model = from_json(record.value)["model"]
            for field, count in record.usage:
                self._tokens.labels(held.agent, model, field.removesuffix("_tokens")).inc(max(0, count))

    def ended(self, held: RedisHost, outcome: Outcome | None) -> None:
        code = outcome.error.code if isinstance(outcome, Failed) else ""
        ending = type(outcome).__name__.lower() if outcome else "dropped"
        self._attempts.labels(held.agent, ending, code).inc()
        self._duration.labels(held.agent).observe(max(0, held.now() - held.claimed_at))

    def _counter(self, name: str, about: str, *labels: str) -> Counter:
        return Counter(f"runlane_{name}", about, ["agent", *labels], registry=self._registry)

    def _histogram(self, name: str, about: str) -> Histogram:
        return Histogram(
            f"runlane_{name}_seconds", about, ["agent"], registry=self._registry, buckets=_BUCKETS_SECONDS
        )


class _Readings(Collector):
    """What is looked up at each scrape."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._loop = worker, asyncio.get_running_loop()

    def collect(self) -> Iterator[Metric]:
        slots, heartbeat = self._worker.runner.slots, self._worker.heartbeat
        yield _gauge("slots", "Runs that this worker can hold.", slots.total)
        yield _gauge("slots_used", "Runs that this worker holds.", slots.used)
        blocked_seconds = heartbeat.blocked_seconds if heartbeat else 0
        yield _gauge("loop_blocked_seconds", "How long the event loop has not answered.", blocked_seconds)
        status = self._status()
        yield _gauge("store_up", "Whether the store answered this scrape.", status is not None)
        if status is not None:
            yield from self._backlog(status)
            yield from _totals(status)

    def _status(self) -> Any:
        async def read() -> Any:
            return await self._worker.batcher.read("status")

        try:
            return asyncio.run_coroutine_threadsafe(read(), self._loop).result(STORE_SECONDS)
        except (RunlaneError, TimeoutError):
            return None

    def _backlog(self, status: Any) -> Iterator[Metric]:
        """Only served agents, since producers choose the other names; and zeros, which autoscalers need."""
        labels = ["agent", "priority"]
        depth = GaugeMetricFamily("runlane_backlog", "Runs ready and waiting for a slot.", labels=labels)
        age = GaugeMetricFamily(
            "runlane_backlog_age_seconds", "The wait of the first in line.", labels=labels
        )
        empty = {"depth": 0, "oldest_wait_seconds": 0}
        agents = self._worker.registry.agents
        queues = {(agent, priority): empty for agent in agents for priority in ("normal", "low")}
        queues |= {
            (each["agent"], each["priority"]): each for each in status["queues"] if each["agent"] in agents
        }
        for names, queue in queues.items():
            depth.add_metric(names, queue["depth"])
            age.add_metric(names, queue["oldest_wait_seconds"])
        yield from (depth, age)


def _totals(status: Any) -> Iterator[Metric]:
    yield _gauge("inbox", "Messages on the Redis inbox.", status["inbox"])
    yield _gauge("workers", "Workers that hold a lease.", len(status["workers"]))
    yield _gauge("approvals", "Tool calls that wait for an answer.", status["approvals"])
    yield _gauge("dead_letters", "Refused messages of the last seven days.", status["dead_letters"])
    failures = CounterMetricFamily(
        "runlane_failures", "Runs that failed, wherever that was decided.", labels=["code"]
    )
    # From zero, or `increase()` would miss a code's first failure.
    for code, count in (dict.fromkeys(get_args(ErrorCode), 0) | dict(status["failures"])).items():
        failures.add_metric([code], int(count))
    yield failures


def _gauge(name: str, about: str, value: float) -> Metric:
    return GaugeMetricFamily(f"runlane_{name}", about, value=value)
