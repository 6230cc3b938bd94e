"""`Client`: the methods of `AsyncClient`, waited for. They run on one event loop in a background thread."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, Unpack, overload

import uvloop

from runlane.client.asynchronous import AsyncClient, RequestOptions
from runlane.client.conversation import AsyncConversation
from runlane.client.group import AsyncGroup
from runlane.client.run import AsyncRun, Out
from runlane_schemas.events import Event, parse_event
from runlane_schemas.messages import Message

if TYPE_CHECKING:
    from runlane_agents.agent import AnyAgent, BaseAgent

In = TypeVar("In")
T = TypeVar("T")
P = ParamSpec("P")

_starting = threading.Lock()


@cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    """By process, since a fork has no copy of the thread."""
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="runlane-client", daemon=True).start()
    return loop


def _start(work: Coroutine[Any, Any, T]) -> Future[T]:
    with _starting:
        loop = _loop_of(os.getpid())
    return asyncio.run_coroutine_threadsafe(work, loop)


def _wait(work: Coroutine[Any, Any, T]) -> T:
    future = _start(work)
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def wait(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _wait(method(self._async, *args, **kwargs))

    return wait


class Run(Generic[Out]):
    def __init__(self, run: AsyncRun[Out]) -> None:
        self._async, self.id = run, run.id

    def __repr__(self) -> str:
        return repr(self._async)

    def events(self, after: int = 0) -> Iterator[Event]:
        """Every event with a `seq` above `after`, once and in order: first those missed, then live."""
        batches = self._async.raw_events(after)

        async def next_batch() -> Any:
            return await anext(batches, None)

        while batch := _wait(next_batch()):  # left early, the generator is closed by its loop
            yield from filter(None, (parse_event(raw.json) for raw in batch))

    def result(self, timeout: float | None = None) -> Out:
        """The output, or `RunFailed` or `RunCancelled`. `TimeoutError` leaves the run going."""
        return _wait(self._async.result(timeout))

    def retry(self) -> "Run[Out]":
        return Run(_wait(self._async.retry()))

    final = _blocking(AsyncRun.final)
    cancel = _blocking(AsyncRun.cancel)
    approve = _blocking(AsyncRun.approve)
    info = _blocking(AsyncRun.info)


class Group(Generic[Out]):
    def __init__(self, group: AsyncGroup[Out]) -> None:
        self._async, self.name = group, group.name

    def results(self, timeout: float | None = None) -> list[Out]:
        return _wait(self._async.results(timeout))

    counts = _blocking(AsyncGroup.counts)
    wait = _blocking(AsyncGroup.wait)
    finals = _blocking(AsyncGroup.finals)
    retry_failed = _blocking(AsyncGroup.retry_failed)


class Conversation:
    def __init__(self, conversation: AsyncConversation) -> None:
        self._async, self.id = conversation, conversation.id

    def add(self, messages: Iterable[Message], *, temporary: bool = False) -> None:
        _wait(self._async.add(list(messages), temporary=temporary))

    messages = _blocking(AsyncConversation.messages)
    summary = _blocking(AsyncConversation.summary)
    state = _blocking(AsyncConversation.state)
    set = _blocking(AsyncConversation.set)
    clear = _blocking(AsyncConversation.clear)
    active_runs = _blocking(AsyncConversation.active_runs)


@cache
def _shared(redis_url: str | None, namespace: str | None) -> AsyncClient:
    return AsyncClient(redis_url, namespace=namespace)


class Client:
    """Safe across threads and forks. Clients of one Redis share their connections, so none needs closing."""

    def __init__(self, redis_url: str | None = None, *, namespace: str | None = None) -> None:
        environment = os.environ.get
        self._async = _shared(
            redis_url or environment("RUNLANE_REDIS_URL"), namespace or environment("RUNLANE_NAMESPACE")
        )

    @overload
    def send(
        self, agent: "BaseAgent[In, T] | type[BaseAgent[In, T]]", input: In, **options: Unpack[RequestOptions]
    ) -> Run[T]: ...
    @overload
    def send(self, agent: str, input: Any, **options: Unpack[RequestOptions]) -> Run[Any]: ...
    def send(self, agent: "AnyAgent | str", input: Any, **options: Unpack[RequestOptions]) -> Run[Any]:
        """Return once the request is accepted, after which it ends in exactly one final event."""
        return Run(_wait(self._async.send(agent, input, **options)))

    @overload
    def send_many(
        self,
        agent: "BaseAgent[In, T] | type[BaseAgent[In, T]]",
        inputs: Iterable[In],
        *,
        group: str,
        **options: Unpack[RequestOptions],
    ) -> Group[T]: ...
    @overload
    def send_many(
        self, agent: str, inputs: Iterable[Any], *, group: str, **options: Unpack[RequestOptions]
    ) -> Group[Any]: ...
    def send_many(
        self, agent: "AnyAgent | str", inputs: Iterable[Any], *, group: str, **options: Unpack[RequestOptions]
    ) -> Group[Any]:
        # Listed here, since a lazy query must not run on the loop's thread.
        return Group(_wait(self._async.send_many(agent, list(inputs), group=group, **options)))

    def get(self, run_id: str | int, *, wait_seconds: float = 5) -> Run[Any]:
        return Run(_wait(self._async.get(run_id, wait_seconds=wait_seconds)))

    def group(self, name: str) -> Group[Any]:
        return Group(self._async.group(name))

    def conversation(self, id: str | int, *, user_id: str | int | None = None) -> Conversation:
        return Conversation(self._async.conversation(id, user_id=user_id))

    submit = _blocking(AsyncClient.submit)
    submit_many = _blocking(AsyncClient.submit_many)
    upload = _blocking(AsyncClient.upload)
    forget = _blocking(AsyncClient.forget)
    status = _blocking(AsyncClient.status)
    runs = _blocking(AsyncClient.runs)
    approvals = _blocking(AsyncClient.approvals)
    agents = _blocking(AsyncClient.agents)
    save_preset = _blocking(AsyncClient.save_preset)
    delete_preset = _blocking(AsyncClient.delete_preset)
    dead_letters = _blocking(AsyncClient.dead_letters)
    dead_letter = _blocking(AsyncClient.dead_letter)
    requeue = _blocking(AsyncClient.requeue)
    drop_dead_letter = _blocking(AsyncClient.drop_dead_letter)
