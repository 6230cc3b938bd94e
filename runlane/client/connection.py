"""A client's few connections, whatever the number of runs that it sends or watches."""

import asyncio
from typing import Any

from runlane_workers.settings import Settings
from runlane_workers.store.address import FAULTS, Address, Link
from runlane_workers.store.batcher import Batcher
from runlane_workers.store.subscriptions import Subscriptions

PATIENCE_SECONDS = 30


class _OnLoop:
    def __init__(self, address: Address, namespace: str) -> None:
        self.loop = asyncio.get_running_loop()
        self.batcher = Batcher(address, namespace, patience_seconds=PATIENCE_SECONDS)
        self.subscriptions = Subscriptions(address)
        self.link = Link(address)


class Connection:
    """Connects on first use, and anew on another event loop, as after a fork or a second `asyncio.run`."""

    def __init__(self, redis_url: str | None, namespace: str | None) -> None:
        settings = Settings.load(redis_url=redis_url, namespace=namespace)
        self._address, self.namespace = Address(settings.redis_url.get_secret_value()), settings.namespace
        self._on_loop: _OnLoop | None = None

    @property
    def batcher(self) -> Batcher:
        return self._current().batcher

    @property
    def subscriptions(self) -> Subscriptions:
        return self._current().subscriptions

    async def call(self, command: str, key: str, *arguments: Any) -> Any:
        """One plain command, for bytes that cannot travel in a flush's JSON."""
        link = self._current().link
        try:
            return await link.call(command, f"{self.namespace}:{key}", *arguments)
        except FAULTS as error:
            raise self._address.explain(error) from None

    async def close(self) -> None:
        current, self._on_loop = self._current(), None
        await current.subscriptions.close()
        await current.batcher.close()
        await current.link.close()

    def _current(self) -> _OnLoop:
        if self._on_loop is None or self._on_loop.loop is not asyncio.get_running_loop():
            self._on_loop = _OnLoop(self._address, self.namespace)
        return self._on_loop
