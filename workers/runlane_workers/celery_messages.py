"""Reads the message that a stock Celery client sends, without trusting any of it."""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from runlane_schemas.errors import Refused
from runlane_schemas.requests import read_json

TASK_NAME = "runlane.run"
LOWEST_NORMAL_PRIORITY = 5  # on Redis, 0 is Celery's highest priority and 9 its lowest

_CANVAS = {"callbacks": "link", "errbacks": "link_error", "chain": "a chain", "chord": "a chord"}


def is_envelope(data: Any) -> bool:
    return isinstance(data, dict) and "body" in data and "properties" in data and "agent" not in data


def open_envelope(envelope: dict[str, Any]) -> tuple[dict[str, Any], bytes]:
    """The headers and body of a message as kombu writes it to Redis."""
    try:
        headers, properties = envelope["headers"], envelope["properties"]
        is_low = (properties.get("priority") or 0) > LOWEST_NORMAL_PRIORITY
        headers = {**headers, "content_type": envelope["content-type"], "is_low": is_low}
        return headers, b64decode(envelope["body"], validate=True)
    except (KeyError, TypeError, ValueError, AttributeError):
        raise Refused("the Celery envelope is malformed") from None


def envelope_of(headers: Mapping[str, Any], content_type: str | None, body: bytes) -> bytes:
    """A task from another broker, as kombu would have written it to Redis."""
    envelope = {"body": b64encode(body).decode(), "content-type": content_type, "headers": headers}
    return json.dumps(envelope | {"properties": {}}, default=str, skipkeys=True).encode()


def task_id_of(headers: Mapping[str, Any]) -> str | None:
    task_id = headers.get("id")
    return task_id if isinstance(task_id, str) and 0 < len(task_id) <= 256 else None


def read_task(headers: Mapping[str, Any], body: bytes) -> tuple[Any, str | None]:
    """The request or command in a task, with Celery's options as its fields, and any reason to refuse it."""
    if headers.get("task") != TASK_NAME:
        raise Refused(f"the only task is {TASK_NAME!r} (protocol 2), not {str(headers.get('task'))[:100]!r}")
    if headers.get("content_type") != "application/json" or headers.get("compression"):
        raise Refused("send the task as uncompressed JSON")
    match _without_type_wrappers(read_json(body), body):
        case [[message], dict(kwargs), dict() | None as canvas] if not kwargs:
            pass
        case [[], {"request": message, **others}, dict() | None as canvas] if not others:
            pass
        case _:
            raise Refused("the task takes one argument, the request: args=[{...}]")
    if isinstance(message, dict) and "op" not in message:
        message = _options_as_fields(headers) | {
            name: value for name, value in message.items() if value is not None or name == "input"
        }
    elif headers.get("eta") or headers.get("expires"):
        return message, "a command cannot have a countdown, an eta or an expiry"
    used = next((name for field, name in _CANVAS.items() if (canvas or {}).get(field)), None)
    return message, used and f"{used} is not supported; have the agent call ctx.run or ctx.defer instead"


def _options_as_fields(headers: Mapping[str, Any]) -> dict[str, Any]:
    limits = headers.get("timelimit")
    fields = {
        "id": headers.get("id"),
        "not_before": _with_zone(headers.get("eta")),
        "expires_at": _with_zone(headers.get("expires")),
        "priority": "low" if headers.get("is_low") else None,
        "timeout": next(filter(None, limits), None) if isinstance(limits, list | tuple) else None,
        "traceparent": headers.get("traceparent"),
    }
    return {name: value for name, value in fields.items() if value is not None}


def _with_zone(time: Any) -> Any:
    """Celery reads a time that has no zone as UTC."""
    return f"{time}Z" if isinstance(time, str) and re.fullmatch(r"[\d-]+T[\d:.]+", time) else time


def _without_type_wrappers(data: Any, body: bytes) -> Any:
    """kombu wraps a UUID, Decimal or time in `{"__type__": …}`; agents expect their plain JSON forms."""
    if b'"__type__"' not in body:
        return data
    from kombu.utils.json import loads  # a client that only enqueues must not load kombu

    try:
        return read_json(to_json(loads(body)))
    except (ValueError, TypeError, KeyError, ArithmeticError, AttributeError, PydanticSerializationError):
        raise Refused("the task holds a malformed `__type__` value") from None
