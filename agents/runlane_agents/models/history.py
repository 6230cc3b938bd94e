"""A history made fit to send to any provider, whichever one wrote it."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256
from itertools import groupby

from runlane_agents.models.calls import Json
from runlane_schemas.messages import Message, ToolCall

PORTABLE_ID = re.compile(r"[\w-]{1,40}", re.ASCII)
NOT_IN_A_NAME = re.compile(r"[^\w-]", re.ASCII)
MAX_NAME_CHARS = 64
FILLER = "..."
"""Stands where a provider requires a user's words and there are none."""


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
    if (call_id, name) == (call.id, call.name):
        return call
    return call.model_copy(update={"id": call_id, "name": name})


def turns(
    messages: Sequence[Message], parts: Callable[[Message], list[Json]]
) -> list[tuple[bool, list[Json]]]:
    """Runs of one role as `(is the model's, parts)`, for providers that want the user first and last."""
    history, filler = list(portable(messages)), Message(role="user", content=FILLER)
    if not history or history[0].role == "assistant":
        history.insert(0, filler)
    if history[-1].role == "assistant":
        history.append(filler)
    return [
        (role == "assistant", [part for message in run for part in parts(message)] or parts(filler))
        for role, run in groupby(history, key=lambda message: message.role)
    ]


def with_reasoning(parts: list[Json], reasoning: Sequence[tuple[int, Json]]) -> list[Json]:
    """Put signed reasoning back in its places among a turn's parts. It may never come last."""
    for place, signed in reasoning:
        parts.insert(min(place, len(parts) - 1), signed)
    return parts
