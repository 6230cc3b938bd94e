"""Calls users' functions, keeping plain ones off the event loop."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any

from runlane_agents import django_orm

MAX_THREADS = 128

_depth: ContextVar[int] = ContextVar("runlane_thread_depth", default=0)


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        work = function(*args, **kwargs)
        return await (django_orm.closing_old_connections(work) if django_orm.is_in_use() else work)
    result = await asyncio.get_running_loop().run_in_executor(
        _pool(_depth.get()), copy_context().run, _in_thread, function, args, kwargs
    )
    return await result if inspect.isawaitable(result) else result  # as from `lambda: fetch(url)`


@cache
def _pool(depth: int) -> ThreadPoolExecutor:
    """A thread that waits on a nested plain function must not be in line with it for the same pool."""
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix=f"runlane-{depth}")


def _in_thread(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    _depth.set(_depth.get() + 1)
    django_orm.close_old_connections()
    try:
        result = function(*args, **kwargs)
        # What is lazy would otherwise do its work on the loop, when it is written as JSON.
        return list(result) if isinstance(result, Iterator) or django_orm.is_query(result) else result
    except StopIteration as error:  # a future cannot carry it, and would never resolve
        raise RuntimeError("the function raised StopIteration") from error
    finally:
        django_orm.close_old_connections()
