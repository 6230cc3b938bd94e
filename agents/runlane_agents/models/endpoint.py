"""A URL that streams model turns, called on aiohttp."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from urllib.request import getproxies, proxy_bypass

import aiohttp
from httpx2 import create_ssl_context
from pydantic_core import to_json
from yarl import URL

from runlane_agents.models.base import Delta
from runlane_agents.models.calls import Json
from runlane_agents.models.faults import Faults
from runlane_agents.models.turn import Turn

CONNECT_TIMEOUT_SECONDS = 10
DRAIN_TIMEOUT_SECONDS = 1
MAX_ERROR_BYTES = 64 * 1024
NETWORK_ERRORS = (aiohttp.ClientError, OSError)

Amend = Callable[[Json, str], bool]
"""Given a refused body and the server's reason, change the body and say whether to send it again."""


class Endpoint:
    """Has no cap on connections and no read timeout: the worker bounds both."""

    def __init__(self, url: URL, headers: Mapping[str, str], faults: Faults) -> None:
        self.url, self.faults = url, faults
        # A decompressor for each stream would cost memory, and compression holds tokens back.
        self._headers = {**headers, "Accept-Encoding": "identity"}
        self._sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}

    async def stream(self, body: Json, turn: Turn, amend: Amend | None = None) -> AsyncGenerator[Delta, None]:
        try:
            response = await self._post(body, amend)
            try:
                while not turn.ended and (data := await response.content.readany()):
                    for delta in turn.feed(data):
                        yield delta
                if not response.content.is_eof():
                    await _drain(response)
            finally:
                response.close()  # A connection whose body has ended is already back in the pool.
        except NETWORK_ERRORS as error:
            raise self.faults.broken(error) from None  # The cause's repr holds the request's headers.
        for delta in turn.finish():
            yield delta

    async def close(self) -> None:
        if session := self._sessions.pop(asyncio.get_running_loop(), None):
            await session.close()

    async def _post(self, body: Json, amend: Amend | None) -> aiohttp.ClientResponse:
        loop = asyncio.get_running_loop()
        session = self._sessions.get(loop) or self._sessions.setdefault(loop, self._new_session())
        while True:
            response = await session.post(self.url, data=to_json(body), allow_redirects=False)
            failed = response.status != 200
            if (
                not failed
                and response.headers.get("Content-Type", "").partition(";")[0] != "application/json"
            ):
                return response
            async with response:
                reason = await _read_error(response)
            if not (amend and response.status in (400, 422) and amend(body, reason.decode(errors="replace"))):
                raise self.faults.reported(reason, response.status if failed else None, response.headers)

    def _new_session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=create_ssl_context()),
            headers=self._headers,
            proxy=_proxy_for(self.url),  # `trust_env` would look this up in a thread on every request.
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )


async def _drain(response: aiohttp.ClientResponse) -> None:
    """Wait briefly for the end of the body, without which the connection cannot be used again."""
    with suppress(*NETWORK_ERRORS):
        async with asyncio.timeout(DRAIN_TIMEOUT_SECONDS):
            while await response.content.readany():
                pass


async def _read_error(response: aiohttp.ClientResponse) -> bytes:
    try:
        return await response.content.readexactly(MAX_ERROR_BYTES)
    except asyncio.IncompleteReadError as short:
        return short.partial


def _proxy_for(url: URL) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.host_port_subcomponent or ""):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
