"""Sends everything that is pending in one script call, and applies it exactly once."""

import asyncio
import random
from collections import deque
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any

from pydantic_core import from_json, to_json
from redis.exceptions import BusyLoadingError

from runlane_schemas.errors import Refused, RunlaneError, Unavailable, UsageError
from runlane_schemas.ids import new_id
from runlane_workers.store.address import FAULTS, Address, Link
from runlane_workers.store.script import FLUSH

MAX_OPS = 1000
MAX_BYTES = 4 * 1024 * 1024

Op = dict[str, Any]
OnReply = Callable[[Any], None]
"""Gets the operation's result, or the `RunlaneError` that it ended in."""
_Pending = tuple[bytes | Callable[[], bytes], OnReply]


class StoreError(RunlaneError):
    """A script failed: a fault of Runlane's, or keys that something else has changed."""


class Batcher:
    """Flushes at once when idle; under load, what arrives during one flush makes up the next."""

    def __init__(
        self,
        address: Address,
        namespace: str,
        *,
        sender: str | None = None,
        patience_seconds: float | None = None,
        on_outage: Callable[[RunlaneError | None], None] = lambda error: None,
    ) -> None:
        self.address, self.namespace, self.sender = address, namespace, sender or new_id()
        self._link = Link(address)
        self._patience_seconds, self._on_outage = patience_seconds, on_outage
        self._writes: deque[_Pending] = deque()
        self._reads: deque[_Pending] = deque()
        self._number = 0
        self._has_connected = False
        self._task: asyncio.Task[None] | None = None

    def key(self, name: str) -> str:
        return f"{self.namespace}:{name}"

    def submit(self, op: Op | Callable[[], bytes], on_reply: OnReply) -> None:
        """Queue a write. A function is called for its JSON only when the flush leaves."""
        self._writes.append((op if callable(op) else to_json(op), on_reply))
        self._start()

    def write(self, op: Op) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        self.submit(op, partial(resolve, future))
        return future

    def read(self, name: str, /, **arguments: Any) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        self._reads.append((to_json(op(name, **arguments)), partial(resolve, future)))
        self._start()
        return future

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        await self._link.close()

    def _start(self) -> None:
        if self._task is None:  # in an empty context, so that it belongs to no run
            self._task = asyncio.get_running_loop().create_task(self._flush_all(), context=Context())

    async def _flush_all(self) -> None:
        waiting: list[OnReply] = []
        failure: RunlaneError = Unavailable("the connection to Redis was closed")
        try:
            while self._writes or self._reads:
                replies = await self._send(_take(self._writes, waiting), _take(self._reads, waiting))
                results = [*from_json(replies[0]), *from_json(replies[1])]
                answered, waiting = waiting, []
                for on_reply, result in zip(answered, results, strict=True):
                    on_reply(_or_error(result))
                await asyncio.sleep(0)  # what these replies set off can join the next flush
        except RunlaneError as error:
            failure = error
        finally:
            self._task = None
            waiting += [on_reply for _, on_reply in (*self._writes, *self._reads)]
            self._writes.clear()
            self._reads.clear()
            for on_reply in waiting:
                on_reply(failure)

    async def _send(self, writes: bytes, reads: bytes) -> list[bytes]:
        self._number += 1
        clock, failures = asyncio.get_running_loop().time, 0
        began = clock()
        while True:
            try:
                arguments = (self.namespace, self.sender, self._number, writes, reads)
                replies: list[bytes] = await FLUSH.call(self._link, 0, *arguments)
                break
            except FAULTS as fault:
                await self._link.close()
                error = self._explain(fault)
                out_of_patience = self._patience_seconds is not None and (
                    isinstance(error, UsageError) or clock() - began > self._patience_seconds
                )
                self._has_connected |= isinstance(fault, BusyLoadingError)
                if out_of_patience or not self._has_connected:
                    raise error from None
                if (failures := failures + 1) == 1:
                    self._on_outage(error)
                await asyncio.sleep(random.uniform(0.5, 1) * min(0.02 * 2 ** min(failures, 10), 0.5))
        self._has_connected = True
        if failures:
            self._on_outage(None)
        return replies

    def _explain(self, fault: Exception) -> RunlaneError:
        if str(fault).startswith("FORMAT "):
            return UsageError(str(fault).removeprefix("FORMAT "))
        return self.address.explain(fault)


def op(name: str, /, **fields: Any) -> Op:
    """None is left out, since Lua would take JSON's null for a value."""
    return {"op": name, **present(**fields)}


def present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def resolve(future: asyncio.Future[Any], result: Any) -> None:
    if not future.done():
        (future.set_exception if isinstance(result, RunlaneError) else future.set_result)(result)


def _take(pending: deque[_Pending], waiting: list[OnReply]) -> bytes:
    encoded: list[bytes] = []
    size = 0
    while pending and len(encoded) < MAX_OPS and size < MAX_BYTES:
        source, on_reply = pending.popleft()
        encoded.append(source if isinstance(source, bytes) else source())
        waiting.append(on_reply)
        size += len(encoded[-1])
    return b"[" + b",".join(encoded) + b"]"


def _or_error(result: Any) -> Any:
    if type(result) is dict:
        if "refused" in result:
            kind = Unavailable if result["refused"] == "redis_full" else Refused
            return kind(result["message"], result["refused"])
        if "error" in result:
            return StoreError(result["error"])
    return result
