"""Any number of pub/sub channels on one connection, which comes back by itself."""

import asyncio
from collections.abc import Callable
from contextvars import Context

from runlane_workers.store.address import FAULTS, TIMEOUT_SECONDS, Address, Link

PING_SECONDS = 5

Listener = Callable[[bytes | None], None]
"""Gets each message, and None whenever the subscription has begun: anything before that was missed."""


class Subscriptions:
    def __init__(self, address: Address) -> None:
        self._link = Link(address)
        self._listeners: dict[bytes, list[Listener]] = {}
        self._changed: set[bytes] = set()
        self._dirty = asyncio.Event()
        self._heard_at = 0.0
        self._task: asyncio.Task[None] | None = None

    def add(self, channel: str, listener: Listener) -> None:
        name = channel.encode()
        self._listeners.setdefault(name, []).append(listener)
        self._change(name)
        if self._task is None:
            self._task = asyncio.get_running_loop().create_task(self._stay_connected(), context=Context())

    def remove(self, channel: str, listener: Listener) -> None:
        name = channel.encode()
        self._listeners[name].remove(listener)
        if not self._listeners[name]:
            del self._listeners[name]
            self._change(name)

    async def close(self) -> None:
        if task := self._task:
            self._task = None
            task.cancel()
            await asyncio.wait([task])

    def _change(self, name: bytes) -> None:
        self._changed.add(name)
        self._dirty.set()

    async def _stay_connected(self) -> None:
        while self._listeners:
            try:
                await self._link.call("PING")
                self._changed = set(self._listeners)
                self._dirty.set()
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._listen())
                    tasks.create_task(self._speak())
            except* FAULTS:
                pass
            finally:
                await self._link.close()
            await asyncio.sleep(0.2)
        self._task = None

    async def _listen(self) -> None:
        clock, read = asyncio.get_running_loop().time, self._link.connection.read_response
        while True:
            kind, channel, *rest = await read()
            self._heard_at = clock()
            if kind in (b"message", b"subscribe"):
                for listener in self._listeners.get(channel, ()):
                    listener(rest[0] if kind == b"message" else None)

    async def _speak(self) -> None:
        """Send changes in batches, and ping, so that a connection that died in silence is noticed."""
        connection, loop = self._link.connection, asyncio.get_running_loop()
        self._heard_at = loop.time()
        while connection.is_connected and loop.time() - self._heard_at < PING_SECONDS + TIMEOUT_SECONDS:
            alarm = loop.call_later(PING_SECONDS, self._dirty.set)
            try:
                await self._dirty.wait()
            finally:
                alarm.cancel()
            self._dirty.clear()
            changed, self._changed = self._changed, set()
            if wanted := changed & self._listeners.keys():
                await connection.send_command("SUBSCRIBE", *wanted)
            if unwanted := changed - wanted:
                await connection.send_command("UNSUBSCRIBE", *unwanted)
            if not changed:  # unlike PING, this is answered alike with and without subscriptions
                await connection.send_command("UNSUBSCRIBE", "")
        raise ConnectionError("the subscription went silent")
