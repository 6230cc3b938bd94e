"""Calls users' functions, keeping plain ones off the event loop."""

import asyncio
import inspect
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any

MAX_THREADS = 128

_depth: ContextVar[int] = ContextVar("runlane_thread_depth", default=0)


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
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
    _close_django_connections()
    try:
        return function(*args, **kwargs)
    except StopIteration as error:  # a future cannot carry it, and would never resolve
        raise RuntimeError("the function raised StopIteration") from error
    finally:
        _close_django_connections()


def _close_django_connections() -> None:
    """Django does this around each web request; a long-lived thread has to do it itself."""
    if (db := sys.modules.get("django.db")) and sys.modules["django.conf"].settings.configured:
        db.close_old_connections()
