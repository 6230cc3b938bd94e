"""Responses that are held open: they end with their work, with their caller, or with the gateway."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from runlane_schemas.errors import RunlaneError, Unavailable

T = TypeVar("T")

KEEP_ALIVE_SECONDS = 15


class Interrupted(Unavailable):
    """The caller left or the gateway is stopping. Only in the second case is anyone there to read it."""

    def __init__(self) -> None:
        super().__init__("the gateway is stopping")


class Held:
    """Responses that the gateway lets go of together."""

    def __init__(self) -> None:
        self._watchers: set[asyncio.Task[None]] = set()
        self._is_released = False

    def release(self) -> None:
        self._is_released = True
        for watcher in self._watchers:
            watcher.cancel()

    async def hold(
        self,
        work: Coroutine[Any, Any, T],
        receive: Receive,
        keep_alive: Callable[[], Awaitable[None]] | None = None,
    ) -> T:
        """The work's result, or `Interrupted` once the work has been cancelled."""
        working, watcher = asyncio.create_task(work), asyncio.create_task(_until_disconnect(receive))
        self._watchers.add(watcher)
        if self._is_released:
            watcher.cancel()
        try:
            while not (working.done() or watcher.done()):
                done, _ = await asyncio.wait(
                    (working, watcher), timeout=KEEP_ALIVE_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                if keep_alive and not done:
                    await keep_alive()
            if not working.done():
                raise Interrupted
            return working.result()
        finally:
            self._watchers.discard(watcher)
            watcher.cancel()
            working.cancel()


async def _until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class EventStream(Response):
    """Server-Sent Events. If the frames are cut short, `on_cut` may give a last one."""

    media_type = "text/event-stream"

    def __init__(
        self,
        frames: AsyncGenerator[str, None],
        held: Held,
        headers: Mapping[str, str] | None = None,
        on_cut: Callable[[RunlaneError], Awaitable[str]] | None = None,
    ) -> None:
        self._frames, self._held, self._on_cut = frames, held, on_cut
        self.status_code, self.background = 200, None
        self.init_headers({"x-accel-buffering": "no", **(headers or {})})  # or nginx holds the chunks back

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        def write(text: str, more: bool = True) -> Awaitable[None]:
            return send({"type": "http.response.body", "body": text.encode(), "more_body": more})

        async def pass_on() -> None:
            async with aclosing(self._frames) as frames:
                async for frame in frames:
                    await write(frame)

        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        last = ""
        try:
            await self._held.hold(pass_on(), receive, lambda: write(": keep-alive\n\n"))
        except RunlaneError as error:  # interrupted, or the run was forgotten meanwhile
            if self._on_cut:
                last = await self._on_cut(error)
        await write(last, more=False)
