"""Routes for runs: submit, follow, read, cancel, approve and retry."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, StrictBool
from starlette.requests import Request as Http
from starlette.responses import Response

from runlane.client.run import AsyncRun
from runlane.gateway.bodies import read_body, read_model
from runlane.gateway.holding import EventStream
from runlane.gateway.openapi import schema_of, takes
from runlane.gateway.routing import Accepted, Limit, backend_of, client_of
from runlane_schemas.errors import Refused
from runlane_schemas.events import Event, FinalEvent
from runlane_schemas.ids import TRACEPARENT_PATTERN
from runlane_schemas.reports import RunDetail, RunInfo
from runlane_schemas.requests import Command, Request, read_json, validate

router = APIRouter(tags=["runs"])

INBOX_WAIT_SECONDS = 2  # EventSource gives up at a 404, and the request may still be in the inbox
_TRACEPARENT = re.compile(TRACEPARENT_PATTERN)
_SEQ = re.compile(r"[0-9]{1,12}")


class Verdict(BaseModel):
    model_config = ConfigDict(extra="forbid")

    call_id: str
    approved: StrictBool
    reason: str | None = None


class Cancellation(BaseModel):
    cancelled: bool
    """False if the run had already ended."""


@router.post(
    "/runs",
    status_code=202,
    response_model=Accepted,
    responses={204: {"description": "The command was carried out."}},
    openapi_extra=takes(Request | Command),
)
async def submit(http: Http) -> Response:
    """Send a request or a command. An accepted request ends in exactly one final event."""
    message = validate(read_json(await read_body(http)))
    if not isinstance(message, Request):
        await client_of(http).submit(message)
        return Response(status_code=204)
    if not message.traceparent and _TRACEPARENT.fullmatch(trace := http.headers.get("traceparent", "")):
        message.traceparent = trace
    await client_of(http).submit(message)
    return _accepted(str(message.id))


def _accepted(run_id: str) -> Response:
    return Response(f'{{"id":"{run_id}"}}', 202, {"location": f"/runs/{run_id}"}, "application/json")


@router.get(
    "/runs/{run_id}/events",
    response_class=Response,
    responses={
        200: {"content": {"text/event-stream": {"schema": schema_of(Event)}}},
        204: {"description": "The final event has been sent already, so EventSource stops."},
    },
    openapi_extra={"parameters": [{"name": "Last-Event-ID", "in": "header", "schema": {"type": "integer"}}]},
)
async def follow_run(http: Http, run_id: str, after: str = "0") -> Response:
    """The events after the `seq` in `Last-Event-ID` or `after`: first those missed, then live."""
    if not _SEQ.fullmatch(seen := http.headers.get("last-event-id") or after):
        raise Refused("Last-Event-ID and after take the `seq` of an event")
    run = await client_of(http).get(run_id, wait_seconds=INBOX_WAIT_SECONDS)
    if int(seen) and (final := (await run.info()).final) and final.seq <= int(seen):
        return Response(status_code=204)
    return EventStream(_frames(run, int(seen)), backend_of(http).resumable)


async def _frames(run: AsyncRun, after: int) -> AsyncGenerator[str, None]:
    """Frames have no `event:` name, so that `onmessage` gets every type."""
    async with aclosing(run.raw_events(after)) as batches:
        async for batch in batches:
            yield "".join([f"id: {event.seq}\ndata: {event.json}\n\n" for event in batch])


@router.get("/runs")
async def list_runs(http: Http, limit: Limit = 50) -> list[RunInfo]:
    """The newest runs."""
    return await client_of(http).runs(limit)


@router.get("/runs/{run_id}")
async def read_run(http: Http, run_id: str) -> RunDetail:
    """A run's state and steps, and its final event once there is one."""
    return await (await _run(http, run_id)).info()


@router.get(
    "/runs/{run_id}/result",
    response_model=FinalEvent,
    responses={202: {"model": Accepted, "description": "The run has not ended."}},
)
async def wait_for_run(
    http: Http, run_id: str, wait_seconds: Annotated[float, Query(gt=0, le=3600)] = 30
) -> FinalEvent | Response:
    """Wait for the final event. Leaving early leaves the run going."""
    run = await client_of(http).get(run_id, wait_seconds=INBOX_WAIT_SECONDS)
    try:
        return await backend_of(http).resumable.hold(run.final(wait_seconds), http.receive)
    except TimeoutError:
        return _accepted(run.id)


@router.post("/runs/{run_id}/cancel")
async def cancel_run(http: Http, run_id: str) -> Cancellation:
    """End the run and its children."""
    return Cancellation(cancelled=await (await _run(http, run_id)).cancel())


@router.post("/runs/{run_id}/approve", status_code=204, openapi_extra=takes(Verdict))
async def approve_call(http: Http, run_id: str) -> None:
    """Answer a tool call that waits for approval."""
    verdict = await read_model(http, Verdict)
    await (await _run(http, run_id)).approve(verdict.call_id, verdict.approved, verdict.reason)


@router.post("/runs/{run_id}/retry", status_code=202, response_model=Accepted)
async def retry_run(http: Http, run_id: str) -> Response:
    """Start a run that reuses this failed or cancelled one's good steps. Asked twice, it is one run."""
    return _accepted((await (await _run(http, run_id)).retry()).id)


async def _run(http: Http, run_id: str) -> AsyncRun:
    return await client_of(http).get(run_id, wait_seconds=0)
