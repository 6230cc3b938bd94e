"""A handle on one run."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Generic, cast

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json
from typing_extensions import TypeVar

from runlane.client import following
from runlane.client.connection import Connection
from runlane.client.retrying import retry
from runlane_schemas.errors import RunCancelled, RunFailed
from runlane_schemas.events import EVENTS, Event, FinalEvent, parse_event
from runlane_schemas.reports import RunDetail, RunInfo, StepInfo
from runlane_schemas.requests import from_python
from runlane_schemas.runs import Record, read_journal
from runlane_workers.store import ops

Out = TypeVar("Out", default=Any)


class AsyncRun(Generic[Out]):
    def __init__(self, connection: Connection, id: str, output: TypeAdapter[Out] | None = None) -> None:
        self._connection, self.id, self._output = connection, id, output

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    async def events(self, after: int = 0) -> AsyncGenerator[Event, None]:
        """Every event with a `seq` above `after`, once and in order: first those missed, then live."""
        async with aclosing(self.raw_events(after)) as batches:
            async for batch in batches:
                for raw in batch:
                    if event := parse_event(raw.json):
                        yield event

    def raw_events(self, after: int = 0) -> AsyncGenerator[list[following.RawEvent], None]:
        """As `events`, but unparsed and as many at a time as there are, for passing on."""
        return following.follow(self._connection, self.id, max(after, 0))

    async def final(self, timeout: float | None = None) -> FinalEvent:
        """Wait for the final event. `TimeoutError` leaves the run going."""
        try:
            async with asyncio.timeout(timeout):
                final = await following.final_event(self._connection, self.id)
                return cast(FinalEvent, EVENTS.validate_json(final))
        except TimeoutError:
            raise TimeoutError(f"run {self.id} has not ended after {timeout} seconds") from None

    async def result(self, timeout: float | None = None) -> Out:
        """The output, or `RunFailed` or `RunCancelled`."""
        return output_of(await self.final(timeout), self._output)

    async def cancel(self) -> bool:
        """End the run and its children. False if it had already ended."""
        reply = await self._command(op="cancel")
        return bool(reply["cancelled"])

    async def approve(self, call_id: str, approved: bool = True, reason: str | None = None) -> None:
        await self._command(op="approve", call_id=call_id, approved=approved, reason=reason)

    async def retry(self) -> "AsyncRun[Out]":
        """Start a run that reuses this failed or cancelled one's good steps. Asked twice, it is one run."""
        return AsyncRun(self._connection, await retry(self._connection.batcher, self.id), self._output)

    async def info(self) -> RunDetail:
        """The run's state, and its steps with their timings and usage."""
        stored = await self._connection.batcher.read("run", id=self.id)
        records = read_journal(stored["journal"])
        steps = [_step_info(place, record) for place, record in records.items() if record.began]
        return RunDetail(
            **dict(run_info(stored)),
            input=(from_json(stored["request"]) or {}).get("input"),
            steps=sorted(steps, key=lambda step: (step.began_at, len(step.place), step.place)),
            final=from_json(stored.get("final", "null")),
        )

    async def _command(self, **fields: Any) -> Any:
        return await self._connection.batcher.write(
            ops.for_message(from_python({"run_id": self.id, **fields}))
        )


def output_of(final: FinalEvent, output: TypeAdapter[Out] | None) -> Out:
    if final.type == "failed":
        raise RunFailed(f"{final.error.code}: {final.error.message}", final.run_id, final.error)
    if final.type == "cancelled":
        raise RunCancelled(f"run {final.run_id} was cancelled")
    return output.validate_json(to_json(final.output)) if output else cast(Out, final.output)


def run_info(stored: dict[str, Any]) -> RunInfo:
    return RunInfo.model_validate(stored | from_json(f"{{{stored['tail']}}}"))


def _step_info(place: str, record: Record) -> StepInfo:
    fields = {
        "place": place,
        "kind": record.kind,
        "name": record.name,
        "state": "abandoned" if record.abandoned else record.state,
        "began_at": record.began,
        "seconds": record.seconds,
        "failed_tries": record.tries,
        "usage": record.usage,
        "result": from_json(record.value),
        "error": record.error and record.error.message,
    }
    return StepInfo.model_validate(fields)
