"""Django closes stale database connections around each web request. A worker does it around each call."""

import sys
from collections.abc import Awaitable
from typing import Any

_async_calls = 0


def is_in_use() -> bool:
    return "django.db" in sys.modules and sys.modules["django.conf"].settings.configured


def close_old_connections() -> None:
    """Those of the calling thread."""
    if is_in_use():
        sys.modules["django.db"].close_old_connections()


def is_query(value: object) -> bool:
    return "django.db.models" in sys.modules and isinstance(value, sys.modules["django.db.models"].QuerySet)


async def closing_old_connections(call: Awaitable[Any]) -> Any:
    """All async queries share one thread's connection, so it is left alone while it serves another call."""
    global _async_calls
    _async_calls, failed = _async_calls + 1, True
    try:
        result, failed = await call, False
        return result
    finally:
        _async_calls -= 1
        if failed or not _async_calls:
            sys.modules["asgiref.sync"].SyncToAsync.single_thread_executor.submit(close_old_connections)
