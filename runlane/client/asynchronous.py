"""`AsyncClient`: sends requests, and hands out handles on runs, groups and conversations."""

import asyncio
import mimetypes
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack, cast, overload

from pydantic import TypeAdapter

from runlane.client.connection import Connection
from runlane.client.conversation import AsyncConversation
from runlane.client.following import no_such_run
from runlane.client.group import AsyncGroup
from runlane.client.operations import Operations
from runlane.client.run import AsyncRun
from runlane_schemas.errors import Refused, printable
from runlane_schemas.ids import digest, new_id
from runlane_schemas.messages import FileInfo
from runlane_schemas.requests import Command, OnBusy, Priority, Request, canonical, checked_id, from_python
from runlane_workers.store import ops
from runlane_workers.store.batcher import op

if TYPE_CHECKING:
    from runlane_agents.agent import AnyAgent, BaseAgent

In = TypeVar("In")
Out = TypeVar("Out")

MAX_FILE_BYTES = 20 * 1024 * 1024
SEND_AT_ONCE = 100


class RequestOptions(TypedDict, total=False):
    id: str | int | None
    conversation_id: str | int | None
    user_id: str | int | None
    metadata: dict[str, Any]
    on_busy: OnBusy
    priority: Priority
    not_before: datetime | None
    expires_at: datetime | None
    timeout: float | None
    settings: dict[str, Any]
    prompt_input: dict[str, Any]
    files: list[str]
    traceparent: str | None


class AsyncClient(Operations):
    """By default, `RUNLANE_REDIS_URL` and `RUNLANE_NAMESPACE` say where to connect."""

    def __init__(self, redis_url: str | None = None, *, namespace: str | None = None) -> None:
        self._connection = Connection(redis_url, namespace)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.close()

    @overload
    async def send(
        self,
        agent: "BaseAgent[In, Out] | type[BaseAgent[In, Out]]",
        input: In,
        **options: Unpack[RequestOptions],
    ) -> AsyncRun[Out]: ...
    @overload
    async def send(self, agent: str, input: Any, **options: Unpack[RequestOptions]) -> AsyncRun[Any]: ...
    async def send(
        self, agent: "AnyAgent | str", input: Any, **options: Unpack[RequestOptions]
    ) -> AsyncRun[Any]:
        """Return once the request is accepted, after which it ends in exactly one final event.

        Raises `Refused` for a request that is turned down, and `Unavailable` if Redis is away or full.
        """
        request = _request(agent, input, options)
        await self.submit(request)
        return AsyncRun(self._connection, str(request.id), _output_adapter(agent))

    @overload
    async def send_many(
        self,
        agent: "BaseAgent[In, Out] | type[BaseAgent[In, Out]]",
        inputs: Iterable[In],
        *,
        group: str,
        **options: Unpack[RequestOptions],
    ) -> AsyncGroup[Out]: ...
    @overload
    async def send_many(
        self, agent: str, inputs: Iterable[Any], *, group: str, **options: Unpack[RequestOptions]
    ) -> AsyncGroup[Any]: ...
    async def send_many(
        self, agent: "AnyAgent | str", inputs: Iterable[Any], *, group: str, **options: Unpack[RequestOptions]
    ) -> AsyncGroup[Any]:
        """Send a low-priority request for each input. The same batch again adds only what is missing."""
        if "id" in options:
            raise Refused("id: the runs of a batch get their ids from its group and their inputs")
        await self.submit_many(_batch(agent, inputs, {"priority": "low", **options, "group": group}))
        return AsyncGroup(self._connection, group, _output_adapter(agent))

    async def submit(self, message: Request | Command) -> None:
        """Send a wire model. A request without an id is given one."""
        await self._connection.batcher.write(ops.for_message(message))

    async def submit_many(
        self, requests: Iterable[Request], on_sent: Callable[[int], object] | None = None
    ) -> None:
        """Send requests in order, a slice at a time so that Redis keeps answering others."""
        remaining, batcher = iter(requests), self._connection.batcher
        while accepting := [ops.accept(each) for each in islice(remaining, SEND_AT_ONCE)]:
            await asyncio.gather(*map(batcher.write, accepting))
            if on_sent:
                on_sent(len(accepting))

    async def get(self, run_id: str | int, *, wait_seconds: float = 5) -> AsyncRun[Any]:
        """A run by its id. The wait covers a request that is still in the inbox."""
        run_id, give_up_at = printable(str(run_id)), time.monotonic() + wait_seconds
        while not await self._connection.batcher.read("runs", ids=[run_id]):
            if time.monotonic() >= give_up_at:
                raise no_such_run(run_id)
            await asyncio.sleep(0.02)
        return AsyncRun(self._connection, run_id)

    def group(self, name: str) -> AsyncGroup[Any]:
        return AsyncGroup(self._connection, name)

    def conversation(self, id: str | int, *, user_id: str | int | None = None) -> AsyncConversation:
        return AsyncConversation(self._connection, id, user_id)

    async def upload(
        self, data: bytes, name: str, *, media_type: str | None = None, user_id: str | int | None = None
    ) -> FileInfo:
        """Keep a file for this user's requests to name in `files`."""
        if len(data) > MAX_FILE_BYTES:
            raise Refused(f"the file has {len(data):,} bytes; the limit is {MAX_FILE_BYTES:,}")
        owner = None if user_id is None else checked_id(user_id, "user_id")
        media_type = media_type or mimetypes.guess_type(name)[0] or "application/octet-stream"
        info = FileInfo(id=new_id(), name=printable(name)[:255], media_type=media_type, size_bytes=len(data))
        await self._connection.call("SET", f"blob:{info.id}", data, "EX", 120)
        await self._connection.batcher.write(
            op("add_file", id=info.id, user=owner, info=info.model_dump_json())
        )
        return info

    async def forget(
        self, *, user_id: str | int | None = None, conversation_id: str | int | None = None
    ) -> None:
        """Cancel live work, then remove everything of one user or one conversation."""
        await self.submit(
            from_python({"op": "forget", "user_id": user_id, "conversation_id": conversation_id})
        )


def _request(agent: "AnyAgent | str", input: Any, options: Any) -> Request:
    key = agent if isinstance(agent, str) else agent.key
    return cast(Request, from_python({"agent": key, "input": input, **options}))


def _batch(agent: "AnyAgent | str", inputs: Iterable[Any], options: Any) -> Iterator[Request]:
    for number, input in enumerate(inputs, 1):
        try:
            request = _request(agent, input, options)
        except Refused as error:
            raise Refused(f"input {number}: {error}") from None
        request.id = digest(canonical([request.group, request.agent, request.user_id, number, request.input]))
        yield request


def _output_adapter(agent: "AnyAgent | str") -> TypeAdapter[Any] | None:
    if isinstance(agent, str):
        return None
    from runlane_agents.io_types import io_types  # loaded already, by whoever declared the agent
    from runlane_agents.shapes import adapter_for

    return adapter_for(io_types(agent)[1])
