"""Tool calls: read from what a model wrote, and made fit to send to any provider."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import sha256
from secrets import token_hex
from typing import Any

from pydantic_core import from_json, to_json

from runlane_schemas.messages import Message, ToolCall

Json = dict[str, Any]

PORTABLE_ID = re.compile(r"[\w-]{1,40}", re.ASCII)
NOT_IN_A_NAME = re.compile(r"[^\w-]", re.ASCII)
MAX_NAME_CHARS = 64


def tool_call(
    call_id: str | None, name: str, arguments: object, provider_data: Json | None = None
) -> ToolCall:
    """Build a call from arguments given as JSON text or as a value. A missing id is made up."""
    call = ToolCall(id=call_id or f"call_{token_hex(12)}", name=name, provider_data=provider_data or {})
    text = arguments if isinstance(arguments, str) else to_json(arguments).decode()
    try:
        parsed = from_json(text.strip() or "null", allow_inf_nan=False)
    except ValueError:
        parsed = text
    if isinstance(parsed, dict):
        call.arguments = parsed
    elif parsed is not None:
        call.malformed = text
    return call


def portable(messages: Sequence[Message], valid_id: re.Pattern[str] = PORTABLE_ID) -> Iterator[Message]:
    """The history without what one provider writes and another rejects.

    That is an empty answer, a tool name that the model garbled, and a call id that is odd or used twice.
    A replacement id is the same on every request, which keeps the provider's prompt cache valid.
    """
    uses: Counter[str] = Counter()
    unanswered: dict[str | None, list[ToolCall]] = {}
    for message in messages:
        if message.tool_calls:
            calls, unanswered = [_portable_call(call, uses, valid_id) for call in message.tool_calls], {}
            for written, call in zip(message.tool_calls, calls, strict=True):
                unanswered.setdefault(written.id, []).append(call)
            yield message.model_copy(update={"tool_calls": calls})
        elif message.role == "tool":
            call = unanswered[message.call_id].pop(0)
            yield message.model_copy(update={"call_id": call.id, "name": call.name})
        elif message.role != "assistant" or message.content.strip():
            yield message


def _portable_call(call: ToolCall, uses: Counter[str], valid_id: re.Pattern[str]) -> ToolCall:
    call_id, name = call.id, NOT_IN_A_NAME.sub("_", call.name)[:MAX_NAME_CHARS] or "_"
    uses[call_id] += 1
    if uses[call_id] > 1 or not valid_id.fullmatch(call_id):
        call_id = "call_" + sha256(f"{uses[call_id]}:{call_id}".encode()).hexdigest()[:24]
    return (
        call
        if (call_id, name) == (call.id, call.name)
        else call.model_copy(update={"id": call_id, "name": name})
    )
