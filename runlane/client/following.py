"""Follows a run: every event once and in order, whatever pub/sub drops."""

import asyncio
import re
from collections.abc import AsyncGenerator
from typing import Any, NamedTuple, Self

from runlane.client.connection import Connection
from runlane_schemas.errors import Refused, Unavailable

IDLE_SECONDS = 2
PAGE = 2000
MAX_BUFFERED = 1000
FINAL_TYPES = ("completed", "failed", "cancelled")

_HEAD = re.compile(r'\{"run_id":"[^"]*","seq":(\d+),"type":"(\w+)"')


class RawEvent(NamedTuple):
    seq: int
    type: str
    json: str

    @classmethod
    def of(cls, json: str) -> "RawEvent":
        head = _HEAD.match(json)
        return cls(int(head[1]), head[2], json) if head else cls(0, "", json)


class _Listener:
    """Subscribes when first waited on, so that a run that has ended costs no subscription."""

    def __init__(self, connection: Connection, run_id: str, *, final_only: bool) -> None:
        self._connection, self._run_id, self._final_only = connection, run_id, final_only
        self._subscriptions, self._channel = connection.subscriptions, f"{connection.namespace}:run:{run_id}"
        self._arrived: list[RawEvent] = []
        self._is_subscribed = self._may_have_missed = False
        self._news = asyncio.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_subscribed:
            self._subscriptions.remove(self._channel, self._hear)

    async def wait(self) -> list[RawEvent]:
        """What has arrived, or nothing when the log must be read: a lost final event leaves no gap."""
        if not self._is_subscribed:
            self._is_subscribed = True
            self._subscriptions.add(self._channel, self._hear)
        if not self._news.is_set():
            alarm = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._hear, None)
            try:
                await self._news.wait()
            finally:
                alarm.cancel()
        self._news.clear()
        arrived, self._arrived = [] if self._may_have_missed else self._arrived, []
        self._may_have_missed = False
        return arrived

    async def read(self, name: str, **arguments: Any) -> Any:
        """Once following has begun, it outlasts any outage."""
        while True:
            try:
                reply = await self._connection.batcher.read(name, id=self._run_id, **arguments)
            except Unavailable:
                if not self._is_subscribed:
                    raise
                await asyncio.sleep(0.5)
                continue
            if "state" not in reply:
                raise no_such_run(self._run_id)
            return reply

    def _hear(self, message: bytes | None) -> None:
        if message is None or len(self._arrived) >= MAX_BUFFERED:  # a slow reader catches up from the log
            self._may_have_missed = True
        else:
            event = RawEvent.of(message.decode(errors="replace"))
            if self._final_only and event.type not in FINAL_TYPES:
                return
            self._arrived.append(event)
        self._news.set()


async def follow(connection: Connection, run_id: str, after: int) -> AsyncGenerator[list[RawEvent], None]:
    """Yields the events with a `seq` above `after`, as many at a time as there are, up to the final one."""
    with _Listener(connection, run_id, final_only=False) as listener:
        while True:
            log = await listener.read("events", after=after, count=PAGE)
            if events := [RawEvent.of(each) for each in log["events"]]:
                yield events
                after = events[-1].seq
            if after < log["length"]:
                continue
            if log["state"] in FINAL_TYPES:
                return
            while events := _continuing(await listener.wait(), after):
                yield events
                after = events[-1].seq
                if events[-1].type in FINAL_TYPES:
                    return


def _continuing(arrived: list[RawEvent], after: int) -> list[RawEvent]:
    """The events that follow on from `after`; none if there is a gap."""
    new = [event for event in arrived if event.seq > after]
    return new if all(event.seq == after + count for count, event in enumerate(new, 1)) else []


async def final_event(connection: Connection, run_id: str) -> str:
    with _Listener(connection, run_id, final_only=True) as listener:
        while "event" not in (reply := await listener.read("final")):
            if arrived := await listener.wait():
                return arrived[0].json
        return str(reply["event"])


def no_such_run(run_id: str) -> Refused:
    return Refused(f"there is no run {run_id[:200]!r}; it may have expired or been forgotten", "not_found")
