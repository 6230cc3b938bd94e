"""Turns the bytes of any message into one store operation. It never raises: a refusal is an operation too."""

import re
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from runlane_schemas.errors import Refused
from runlane_schemas.ids import ID_PATTERN, KEY_PATTERN, digest
from runlane_schemas.requests import MAX_REQUEST_BYTES, read_json, validate
from runlane_workers import celery_messages
from runlane_workers.store import ops
from runlane_workers.store.batcher import Op, present

# Base64 and headers make an envelope larger than the request inside it.
MAX_ENVELOPE_BYTES = 2 * MAX_REQUEST_BYTES


class Incoming:
    """One raw message: JSON, or a Celery task in kombu's Redis envelope."""

    def __init__(self, raw: bytes) -> None:
        self._body = raw
        self.data: Any = None
        self.task_id: str | None = None

    def read(self) -> Any:
        """The request or command as JSON data, or `Refused`."""
        is_wrapped = b'"body"' in self._body[:16]
        data = read_json(self._body, MAX_ENVELOPE_BYTES if is_wrapped else MAX_REQUEST_BYTES)
        if not celery_messages.is_envelope(data):
            self.data = data
            return data
        headers, self._body = celery_messages.open_envelope(data)
        self.task_id = celery_messages.task_id_of(headers)
        self.data, objection = celery_messages.read_task(headers, self._body)
        if objection:
            raise Refused(objection)
        return self.data

    def delivery(self) -> Op:
        """The fields of a `take` operation, or of one of a broker's deliveries."""
        try:
            message = ops.for_message(validate(self.read()))
        except Refused as error:
            message = self._refusal(error)
        return {"message": message, "task_id": self.task_id} if self.task_id else {"message": message}

    def _refusal(self, error: Refused) -> Op:
        """With a usable id, the sender gets a `failed` event. Either way the message is kept."""
        data = self.data if self.data is not None else _salvage(self._body)
        data = data if isinstance(data, dict) else {}
        run_id, user, conversation = (
            _usable(data.get(name), ID_PATTERN) for name in ("id", "user_id", "conversation_id")
        )
        refusal = {"refused": error.code, "message": str(error)}
        owners = present(user=user, conversation=conversation)
        if run_id is None or "op" in data:
            return {"op": "refuse", "refusal": refusal, "about": owners}
        agent = _usable(data.get("agent"), KEY_PATTERN)
        metadata = data.get("metadata") if self.data is not None else None
        tail = ops.final_tail(agent, conversation, user, metadata if isinstance(metadata, dict) else {})
        spec = {
            "agent": agent or "",
            "kind": "request",
            **owners,
            **present(group=_usable(data.get("group"), ID_PATTERN)),
        }
        fields = {"request": "null", "tail": tail, "digest": digest(self._body)}
        return {"op": "accept", "id": run_id, "spec": spec, "fields": fields, "refusal": refusal}


def _usable(value: Any, pattern: str) -> str | None:
    text = str(value) if type(value) is int else value
    return text if isinstance(text, str) and re.fullmatch(pattern, text) else None


def _salvage(raw: bytes) -> Any:
    """What can be read from the start of a message that is too large, too deep or cut short."""
    for size in (MAX_REQUEST_BYTES, 180):  # the parser stops at 200 levels
        with suppress(ValueError):
            data = from_json(raw[:size], allow_partial=True)
            if isinstance(data, dict) and data and type(data[last := next(reversed(data))]) is int:
                del data[last]  # the cut may have taken some of its digits
            return data
    return None
