"""A handle on a batch of runs."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any, Generic, cast

from pydantic import TypeAdapter

from runlane.client.connection import Connection
from runlane.client.retrying import retry
from runlane.client.run import Out, output_of
from runlane_schemas.errors import Refused
from runlane_schemas.events import EVENTS, FinalEvent
from runlane_schemas.reports import GroupCounts
from runlane_schemas.requests import checked_id

PAGE = 500
POLL_SECONDS = 0.1


class AsyncGroup(Generic[Out]):
    def __init__(self, connection: Connection, name: str, output: TypeAdapter[Out] | None = None) -> None:
        self._connection, self.name, self._output = connection, checked_id(name, "group"), output

    async def counts(self) -> GroupCounts:
        stored = await self._connection.batcher.read("group", name=self.name)
        return GroupCounts.model_validate(stored["counts"] or {})

    async def wait(self, timeout: float | None = None) -> GroupCounts:
        """Return once every run has ended."""
        async with asyncio.timeout(timeout):
            while (counts := await self.counts()).pending:
                await asyncio.sleep(POLL_SECONDS)
        return counts

    async def finals(self) -> list[FinalEvent]:
        """The final events so far, in the order that the requests were sent."""
        events = [member["event"] async for member in self._members() if "event" in member]
        return [cast(FinalEvent, EVENTS.validate_json(each)) for each in events]

    async def results(self, timeout: float | None = None) -> list[Out]:
        """Wait, then return the outputs in the order sent. Raises for the first run that has none."""
        counts = await self.wait(timeout)
        finals = await self.finals()
        if len(finals) < counts.total:
            raise Refused(
                f"{counts.total - len(finals)} of the group's runs have expired or been forgotten",
                "not_found",
            )
        return [output_of(final, self._output) for final in finals]

    async def retry_failed(self) -> int:
        """Retry each failed run in its place in the group, and say how many."""
        failed = [member["id"] async for member in self._members() if member.get("state") == "failed"]
        retried = 0
        for start in range(0, len(failed), PAGE):
            retried += sum(await asyncio.gather(*map(self._retry, failed[start : start + PAGE])))
        return retried

    async def _retry(self, run_id: str) -> bool:
        try:
            await retry(self._connection.batcher, run_id)
        except Refused:  # it was never a valid request, or has just expired
            return False
        return True

    async def _members(self) -> AsyncGenerator[dict[str, Any], None]:
        start = 0
        while page := await self._connection.batcher.read("members", name=self.name, start=start, count=PAGE):
            for member in page:
                yield member
            start += len(page)
