"""Calls users' functions, keeping plain ones off the event loop."""

import asyncio
import inspect
import sys
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from runlane_agents import django_orm

T = TypeVar("T")

MAX_BUSY_THREADS = 128

# Permits bound the threads, not the pool: one that waits may be waiting for a function that needs another.
_pool = ThreadPoolExecutor(sys.maxsize, thread_name_prefix="runlane")
_permits: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        work = function(*args, **kwargs)
        return await (django_orm.closing_old_connections(work) if django_orm.is_in_use() else work)
    loop = asyncio.get_running_loop()
    await _permits_of(loop).acquire()
    running = _pool.submit(copy_context().run, _in_thread, function, args, kwargs)
    running.add_done_callback(lambda _: _give_permit_back(loop))
    result = await asyncio.wrap_future(running)
    return await result if inspect.isawaitable(result) else result  # as from `lambda: fetch(url)`


def wait_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """From a thread, wait for work on the loop, and let another function have the permit meanwhile."""
    _give_permit_back(loop)
    try:
        return asyncio.run_coroutine_threadsafe(work, loop).result()
    except CancelledError:  # an `Exception`, which the caller might take for a fault
        raise asyncio.CancelledError from None
    finally:  # in an empty context, so that the task is no part of the run
        Context().run(asyncio.run_coroutine_threadsafe, _permits_of(loop).acquire(), loop)


def _permits_of(loop: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    return _permits.get(loop) or _permits.setdefault(loop, asyncio.Semaphore(MAX_BUSY_THREADS))


def _give_permit_back(loop: asyncio.AbstractEventLoop) -> None:
    with suppress(RuntimeError):  # the thread has outlived the loop
        loop.call_soon_threadsafe(_permits_of(loop).release)


def _in_thread(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    django_orm.close_old_connections()
    try:
        result = function(*args, **kwargs)
        # What is lazy would otherwise do its work on the loop, when it is written as JSON.
        return list(result) if isinstance(result, Iterator) or django_orm.is_query(result) else result
    except StopIteration as error:  # a future cannot carry it, and would never resolve
        raise RuntimeError("the function raised StopIteration") from error
    finally:
        django_orm.close_old_connections()
