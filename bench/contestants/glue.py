"""The glue that a team writes around a plain task queue, without its I/O, so that all peers share it."""

import json
import os
from typing import Any

from openai import DEFAULT_CONNECTION_LIMITS
from openai.types.chat import ChatCompletionChunk

from bench.contestants.workload import SUPPORT, find_order, history_key
from bench.model.script import SYSTEM_PROMPT, TOOL_NAME

REDIS_URL = os.environ["RUNLANE_REDIS_URL"]
MODEL = os.environ["RUNLANE_MODEL"]
# The SDK's default of 1,000 connections would cap the runs in flight.
HTTP_LIMITS = type(DEFAULT_CONNECTION_LIMITS)(max_connections=10_000, max_keepalive_connections=100)

_PARAMETERS = {"type": "object", "properties": {"order_id": {"type": "integer"}}, "required": ["order_id"]}
_FUNCTION = {"name": TOOL_NAME, "description": find_order.__doc__, "parameters": _PARAMETERS}
_encode = json.JSONEncoder(separators=(",", ":")).encode


class Turn:
    """One request's messages, tool calls and events."""

    def __init__(self, request: dict[str, str]) -> None:
        self.channel = f"runlane:run:{request['id']}"
        self.history_key = history_key(request["conversation_id"]) if "conversation_id" in request else None
        self.answered = False
        self._request = request
        self._history: list[dict[str, Any]] = []
        self._new: list[dict[str, Any]] = [{"role": "user", "content": request["input"]}]
        self._text: list[str] = []
        self._calls: dict[int, dict[str, Any]] = {}

    def recall(self, stored: list[bytes]) -> None:
        self._history = [json.loads(message) for message in stored]

    def model_call(self) -> dict[str, Any]:
        messages = [{"role": "system", "content": SYSTEM_PROMPT}, *self._history, *self._new]
        call = {
            "model": MODEL,
            "messages": messages,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if self._request["agent"] == SUPPORT:
            call["tools"] = [{"type": "function", "function": _FUNCTION}]
        return call

    def take(self, chunk: ChatCompletionChunk) -> str | None:
        """Note a chunk, and return the event to publish if it holds text."""
        if not chunk.choices:
            return None
        delta = chunk.choices[0].delta
        for piece in delta.tool_calls or ():
            assert piece.function
            function = {"name": piece.function.name, "arguments": ""}
            call = self._calls.setdefault(
                piece.index, {"id": piece.id, "type": "function", "function": function}
            )
            call["function"]["arguments"] += piece.function.arguments or ""
        if not delta.content:
            return None
        self._text.append(delta.content)
        return _encode({"run_id": self._request["id"], "type": "chunk", "text": delta.content})

    def end_model_call(self) -> None:
        """Run the tools that the model called. If it called none, the turn is answered."""
        calls, self._calls = list(self._calls.values()), {}
        if not calls:
            self._new.append({"role": "assistant", "content": "".join(self._text)})
            self.answered = True
            return
        self._new.append({"role": "assistant", "tool_calls": calls})
        for call in calls:
            result = find_order(**json.loads(call["function"]["arguments"]))
            self._new.append({"role": "tool", "tool_call_id": call["id"], "content": _encode(result)})

    def new_messages(self) -> list[str]:
        return [_encode(message) for message in self._new]

    def result(self) -> str:
        return _encode(
            {"run_id": self._request["id"], "type": "completed", "output": self._new[-1]["content"]}
        )
