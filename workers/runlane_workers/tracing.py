"""OpenTelemetry spans for attempts and steps. They hold names, counts and codes, never a run's text."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from typing import Any

import structlog
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from pydantic_core import from_json

from runlane_agents.host import Failed, Outcome, Run, Suspended
from runlane_schemas.errors import RunlaneError
from runlane_schemas.runs import Record
from runlane_workers.host import RedisHost
from runlane_workers.store.batcher import present
from runlane_workers.watcher import Tracer, Watcher
from runlane_workers.worker import Worker

log = structlog.get_logger("runlane")

FLUSH_MS = 2000

_W3C = TraceContextTextMapPropagator()


@asynccontextmanager
async def tracing_service(worker: Worker) -> AsyncIterator[None]:
    flush = getattr(trace.get_tracer_provider(), "force_flush", None)
    if flush is None:
        log.warning("RUNLANE_TRACING is on, but no OpenTelemetry tracer provider is set, so spans go nowhere")
    worker.runner.shared.tracer = spans = Spans()
    worker.runner.shared.watchers.append(spans)
    try:
        yield
    finally:
        if flush:  # the process may end without running the SDK's exit handler
            await asyncio.to_thread(flush, FLUSH_MS)


class Spans(Tracer, Watcher):
    def __init__(self) -> None:
        self._tracer = trace.get_tracer("runlane")
        self._attempts: dict[tuple[str, int], Span] = {}

    def span(self, run: Run, record: Record) -> AbstractContextManager[object]:
        match record.kind:
            case "process":
                return self._attempt(run)
            case "model":
                return self._model_call(run, record)
            case "tool":
                about = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": record.name}
                return _within(self._step(f"execute_tool {record.name}", run, record, about))
            case "step" | "child":
                return _within(self._step(f"{record.kind} {record.name}", run, record, {}))
            case _:
                return nullcontext()

    def traceparent(self, run: Run) -> str | None:
        carrier: dict[str, str] = {}
        _W3C.inject(carrier)
        return carrier.get("traceparent")

    def ended(self, held: RedisHost, outcome: Outcome | None) -> None:
        """A timeout and a suspension both reach the span as a cancellation; this tells them apart."""
        span = self._attempts.get((held.run.id, held.run.attempt))
        if span and isinstance(outcome, Failed):
            _fail(span, outcome.error.code)
        elif span and isinstance(outcome, Suspended):
            span.set_attribute("runlane.waiting_for", outcome.reason)

    @contextmanager
    def _attempt(self, run: Run) -> Iterator[None]:
        asked, which = run.assignment, (run.id, run.attempt)
        about = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": asked.agent,
            "gen_ai.conversation.id": asked.conversation_id,
            "runlane.run.id": run.id,
            "runlane.run.kind": asked.kind,
            "runlane.attempt": run.attempt,
        }
        parent = _W3C.extract(present(traceparent=asked.traceparent), Context())
        span = self._tracer.start_span(
            f"invoke_agent {asked.agent}", parent, SpanKind.CONSUMER, present(**about)
        )
        self._attempts[which] = span
        try:
            with _within(span):
                yield
        finally:
            del self._attempts[which]

    @contextmanager
    def _model_call(self, run: Run, record: Record) -> Iterator[None]:
        span = self._step("chat", run, record, {"gen_ai.operation.name": "chat"}, SpanKind.CLIENT)
        with _within(span, ends_on_success=False):
            yield
        # The record learns which model answered only after this block.
        asyncio.get_running_loop().call_soon(_end_model_call, span, record, time.time_ns())

    def _step(
        self, name: str, run: Run, record: Record, about: dict[str, Any], kind: SpanKind = SpanKind.INTERNAL
    ) -> Span:
        about = {**about, "runlane.run.id": run.id, "runlane.try": record.tries + 1}
        return self._tracer.start_span(name, kind=kind, attributes=about)


@contextmanager
def _within(span: Span, ends_on_success: bool = True) -> Iterator[None]:
    """An exception's message may quote a prompt, so only its code or class is kept."""
    try:
        with trace.use_span(span, record_exception=False, set_status_on_exception=False):
            yield
    except BaseException as error:
        if isinstance(error, Exception):
            _fail(span, error.code if isinstance(error, RunlaneError) else type(error).__name__)
        span.end()
        raise
    if ends_on_success:
        span.end()


def _fail(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)


def _end_model_call(span: Span, record: Record, ended_ns: int) -> None:
    if span.is_recording() and (turn := from_json(record.value)):
        span.update_name(f"chat {turn['model']}")
        span.set_attributes(
            {
                "gen_ai.request.model": turn["model"],
                "gen_ai.response.finish_reasons": [turn["finish_reason"]],
                "gen_ai.usage.input_tokens": turn["usage"]["input_tokens"],
                "gen_ai.usage.output_tokens": turn["usage"]["output_tokens"],
            }
        )
    span.end(ended_ns)
