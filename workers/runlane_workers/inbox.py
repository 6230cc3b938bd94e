"""Takes messages off the Redis inbox, in order, losing none."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha1
from typing import Any

import structlog
from redis.exceptions import OutOfMemoryError

from runlane_schemas.errors import Refused, RunlaneError
from runlane_workers.intake import Incoming
from runlane_workers.store.address import FAULTS, Link
from runlane_workers.store.batcher import MAX_BYTES, Batcher
from runlane_workers.store.script import PEEK

log = structlog.get_logger("runlane")

MAX_MESSAGES = 64
LOST_RACE_SECONDS = 0.05
TICKS_TO_CALL_A_MODEL = 4


class Inbox:
    """Reads messages where they lie, then has the store pop each one if it is still at the head."""

    def __init__(self, batcher: Batcher, on_work: Callable[[], None]) -> None:
        self._batcher, self._on_work = batcher, on_work
        self._key = batcher.key("inbox")
        self._link = Link(batcher.address)
        self._missed = False

    async def take_forever(self) -> None:
        try:
            has_more = False
            while True:
                try:
                    messages = await (self._peek() if has_more else self._wait())
                except FAULTS:
                    await self._link.close()
                    await asyncio.sleep(0.2)
                else:
                    has_more = bool(messages) and await self._take(messages)
        finally:
            await self._link.close()

    async def _wait(self) -> list[bytes]:
        """Moving the head onto itself blocks until there is one, and takes nothing away."""
        try:
            head = await self._link.call("BLMOVE", self._key, self._key, "RIGHT", "RIGHT", 2)
        except OutOfMemoryError:
            await asyncio.sleep(0.2)
            return await self._peek()
        return [] if head is None else [head]

    async def _peek(self) -> list[bytes]:
        messages: list[bytes] = await PEEK.call(self._link, 1, self._key, MAX_MESSAGES, MAX_BYTES)
        return messages

    async def _take(self, messages: list[bytes]) -> bool:
        """Returns whether more are waiting."""
        self._on_work()  # first, so that a claim joins the same flush
        self._missed = has_more = False
        for raw in messages:
            take = {
                "op": "take",
                "sha1": sha1(raw, usedforsecurity=False).hexdigest(),
                **Incoming(raw).delivery(),
            }
            self._batcher.submit(take, self._note)
        with suppress(RunlaneError):  # `_note` has logged it
            has_more = await self._batcher.write({"op": "left_in_inbox"}) > 0
        if not has_more:  # a run that was claimed with this flush goes first
            for _ in range(TICKS_TO_CALL_A_MODEL):
                await asyncio.sleep(0)
        if self._missed:  # another worker is reading the same messages; leave them to it
            await asyncio.sleep(LOST_RACE_SECONDS)
        return has_more

    def _note(self, result: Any) -> None:
        if isinstance(result, Refused):
            log.warning("refused a message", code=result.code)
        elif isinstance(result, RunlaneError):
            log.error("could not take a message", error=str(result))
        elif result and "missed" in result:
            self._missed = True
