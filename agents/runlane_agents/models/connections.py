"""Connection pools, with no cap and no read timeout: the worker bounds both."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Generic, TypeVar
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from aiohttp.http import HttpProcessingError
from yarl import URL

T = TypeVar("T")

CONNECT_TIMEOUT_SECONDS = 10
DRAIN_TIMEOUT_SECONDS = 1
NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, httpx2.RequestError, OSError)
# A decompressor for each stream would cost memory, and compression holds tokens back.
UNCOMPRESSED = {"Accept-Encoding": "identity"}


class PerLoop(Generic[T]):
    """Something that owns connections, made on first use by each event loop, to which it is tied."""

    def __init__(self, make: Callable[[], T], close: Callable[[T], Awaitable[None]]) -> None:
        self._make, self._close = make, close
        self._made: dict[asyncio.AbstractEventLoop, T] = {}

    def get(self) -> T:
        loop = asyncio.get_running_loop()
        if loop not in self._made:
            self._made[loop] = self._make()
        return self._made[loop]

    async def close(self) -> None:
        if (made := self._made.pop(asyncio.get_running_loop(), None)) is not None:
            await self._close(made)


def new_session(
    url: URL, headers: Mapping[str, str], *middlewares: aiohttp.ClientMiddlewareType
) -> aiohttp.ClientSession:
    trust = httpx2.create_ssl_context() if url.scheme == "https" else True  # The SDKs' own trust store
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=trust),
        headers={**headers, **UNCOMPRESSED},
        proxy=_proxy_for(url),  # `trust_env` would look this up in a thread on every request.
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        middlewares=middlewares,
    )


async def drain(reads: AsyncIterator[bytes]) -> None:
    """Wait briefly for the end of a body, without which its connection cannot be used again."""
    with suppress(*NETWORK_ERRORS):
        async with asyncio.timeout(DRAIN_TIMEOUT_SECONDS):
            async for _ in reads:
                pass


def _proxy_for(url: URL) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.host_port_subcomponent or ""):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
