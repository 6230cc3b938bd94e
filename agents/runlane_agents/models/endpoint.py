"""A URL that streams model turns, called on aiohttp."""

import asyncio
from collections.abc import AsyncGenerator, Mapping

import aiohttp
from pydantic_core import to_json
from yarl import URL

from runlane_agents.models.base import Delta
from runlane_agents.models.calls import Json
from runlane_agents.models.connections import NETWORK_ERRORS, PerLoop, drain, new_session
from runlane_agents.models.faults import Faults
from runlane_agents.models.quirks import Quirk, Quirks
from runlane_agents.models.turn import Turn

MAX_ERROR_BYTES = 64 * 1024


class Endpoint:
    def __init__(self, url: URL, headers: Mapping[str, str], faults: Faults) -> None:
        self.url, self.faults = url, faults
        self._sessions = PerLoop(lambda: new_session(url, headers), aiohttp.ClientSession.close)

    async def stream(self, body: Json, turn: Turn, quirks: Quirks) -> AsyncGenerator[Delta, None]:
        try:
            response = await self._post(body, quirks)
            del body  # A long prompt need not be held twice for as long as the answer takes.
            try:
                while not turn.ended and (data := await response.content.readany()):
                    for delta in turn.feed(data):
                        yield delta
                if not response.content.is_eof():
                    await drain(response.content.iter_any())
            finally:
                response.close()  # A connection whose body has ended is already back in the pool.
        except NETWORK_ERRORS as error:
            raise self.faults.broken(error) from None  # The cause's repr holds the request's headers.
        for delta in turn.finish():
            yield delta

    async def close(self) -> None:
        await self._sessions.close()

    async def _post(self, body: Json, quirks: Quirks) -> aiohttp.ClientResponse:
        tried: list[Quirk] = []
        while True:
            response = await self._sessions.get().post(self.url, data=to_json(body), allow_redirects=False)
            failed = response.status != 200
            if not failed and not response.headers.get("Content-Type", "").startswith("application/json"):
                if tried:
                    quirks.learn(tried)
                return response
            async with response:
                reason = await _read_error(response)
            if not (response.status in (400, 422) and (quirk := quirks.amend(body, reason))):
                raise self.faults.reported(reason, response.status if failed else None, response.headers)
            tried.append(quirk)


async def _read_error(response: aiohttp.ClientResponse) -> bytes:
    try:
        return await response.content.readexactly(MAX_ERROR_BYTES)
    except asyncio.IncompleteReadError as short:
        return short.partial
