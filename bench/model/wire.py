"""Chat-completions responses, rendered once: server-sent events in HTTP/1.1 chunks."""

import json
from typing import Any

from bench.model.script import INDEXES, TOKEN_WIDTH, TOOL_NAME, clock_us

_ENVELOPE = {
    "id": "chatcmpl-7Qm2xVd9LkP4sTz8RbN1cYw5HgJ3f",
    "object": "chat.completion.chunk",
    "created": 1_750_000_000,
    "model": "scripted",
    "system_fingerprint": "fp_5c1d9e7a20",
}


def _frame(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)


def _event(**fields: Any) -> bytes:
    return _frame(json.dumps(_ENVELOPE | fields, separators=(",", ":")))


def _delta(finish_reason: str | None = None, **delta: Any) -> bytes:
    return _event(choices=[{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}])


def _ending(finish_reason: str) -> bytes:
    usage = _event(choices=[], usage={"prompt_tokens": 40, "completion_tokens": 20, "total_tokens": 60})
    return _delta(finish_reason) + usage + _frame("[DONE]") + b"0\r\n\r\n"


OPENING = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream; charset=utf-8\r\n"
    b"Cache-Control: no-cache\r\nTransfer-Encoding: chunked\r\n\r\n"
) + _delta(role="assistant", content="")
ENDING = _ending("stop")
UNSCRIPTED = OPENING + _delta(content="The user asked about some orders.") + ENDING

_BEFORE_TOKEN, _AFTER_TOKEN = _delta(content="#" * TOKEN_WIDTH).split(b"#" * TOKEN_WIDTH)
_HEADS = [_BEFORE_TOKEN + index for index in INDEXES]


def token_head(index: int) -> bytes:
    return _HEADS[index % len(_HEADS)]


def token_tail(*, last: bool = False) -> bytes:
    """The rest of a token's event. It holds the time, so the tokens of one instant can share it."""
    return b"%07x%b%b" % (clock_us(), b"." if last else b" ", _AFTER_TOKEN)


def whole_answer(tokens: int) -> bytes:
    tail = token_tail()
    body = b"".join([token_head(index) + tail for index in range(tokens - 1)])
    return OPENING + body + token_head(tokens - 1) + token_tail(last=True) + ENDING


def tool_call(number: int) -> bytes:
    """A whole response that calls the tool, its arguments in pieces as real servers send them."""
    function = {"name": TOOL_NAME, "arguments": ""}
    calls = [{"index": 0, "id": f"call_{number}", "type": "function", "function": function}]
    calls += [{"index": 0, "function": {"arguments": piece}} for piece in ('{"order_id":', f"{number}}}")]
    return OPENING + b"".join(_delta(tool_calls=[call]) for call in calls) + _ending("tool_calls")


def refusal(message: str) -> bytes:
    body = json.dumps({"error": {"message": message, "type": "invalid_request_error"}}).encode()
    head = b"HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    return head % len(body) + body
