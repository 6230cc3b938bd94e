"""A model that says what a test tells it to."""

import asyncio
import inspect
import re
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeAlias

from pydantic import BaseModel
from pydantic_core import to_json

from runlane_agents.models.base import (
    BaseLLMClient,
    Delta,
    Finish,
    FinishReason,
    ModelError,
    ModelRequest,
    Thought,
)
from runlane_schemas.errors import UsageError
from runlane_schemas.messages import ToolCall, Usage

MAX_REQUESTS_KEPT = 1000
WORD = re.compile(r"\s*\S+|\s+")


@dataclass(frozen=True, slots=True)
class Reply:
    """A scripted reply in full. Without `usage`, a word counts as a token."""

    text: str = ""
    reasoning: str = ""
    tool_calls: Sequence[ToolCall] = ()
    finish_reason: FinishReason = "stop"
    usage: Usage | None = None


Piece: TypeAlias = str | Reply | BaseModel | dict[str, Any] | Exception | Sequence["Piece"]
Script: TypeAlias = Callable[[ModelRequest], Piece | Awaitable[Piece] | AsyncGenerator[Piece, None]]


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """A scripted reply that asks for a tool."""
    return ToolCall(name=tool, arguments=arguments)


class ScriptedModel(BaseLLMClient):
    """Answers from a list of replies, one for each call, or from a function of the request.

    A reply is text, a `call(...)`, a Pydantic model or dict (sent as JSON), an exception (raised), a `Reply`,
    or a list of these. The function may be async, or an async generator that yields its reply in pieces.
    `requests` holds the latest requests, oldest first.
    """

    def __init__(
        self, script: Sequence[Piece] | Script, *, token_delay_seconds: float = 0, name: str = "scripted"
    ) -> None:
        super().__init__(name)
        if isinstance(script, str) or not (callable(script) or isinstance(script, Sequence)):
            raise UsageError('ScriptedModel takes a list of replies or a function: ScriptedModel(["Hello"])')
        self.requests: list[ModelRequest] = []
        self._script = script if callable(script) else _in_order(script)
        self._token_delay_seconds = token_delay_seconds
        self._call_numbers = count(1)

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Delta, None]:
        self.requests.append(request)
        del self.requests[:-MAX_REQUESTS_KEPT]
        replies = []
        async with aclosing(self._pieces(request)) as pieces:
            async for piece in pieces:
                for reply in _replies(piece):
                    replies.append(reply)
                    for word in (*map(Thought, WORD.findall(reply.reasoning)), *WORD.findall(reply.text)):
                        if self._token_delay_seconds:
                            await asyncio.sleep(self._token_delay_seconds)
                        yield word
        yield self._finish(request, replies)

    async def _pieces(self, request: ModelRequest) -> AsyncGenerator[Piece, None]:
        answer = self._script(request)
        if isinstance(answer, AsyncGenerator):
            async with aclosing(answer):
                async for piece in answer:
                    yield piece
        else:
            yield await answer if inspect.isawaitable(answer) else answer

    def _finish(self, request: ModelRequest, replies: list[Reply]) -> Finish:
        calls = [
            asked.model_copy(update={"id": asked.id or f"call_{next(self._call_numbers)}"}, deep=True)
            for reply in replies
            for asked in reply.tool_calls
        ]
        last = replies[-1] if replies else Reply()
        return Finish(last.finish_reason, calls, last.usage or _count_words(request, replies))


def _in_order(replies: Sequence[Piece]) -> Script:
    left = deque(replies)

    def next_reply(request: ModelRequest) -> Piece:
        if not left:
            raise ModelError(f"the scripted model was called again after its last reply (of {len(replies)})")
        return left.popleft()

    return next_reply


def _replies(piece: Piece) -> Iterator[Reply]:
    match piece:
        case str():
            yield Reply(text=piece)
        case Reply():
            yield piece
        case ToolCall():
            yield Reply(tool_calls=[piece])
        case BaseModel() | dict():
            yield Reply(text=to_json(piece).decode())
        case Exception():
            raise piece
        case list() | tuple():
            for item in piece:
                yield from _replies(item)
        case _:
            raise UsageError(f"a scripted reply cannot be of type {type(piece).__name__}; return text")


def _count_words(request: ModelRequest, replies: list[Reply]) -> Usage:
    reasoning = sum(len(reply.reasoning.split()) for reply in replies)
    return Usage(
        input_tokens=len(request.system.split()) + sum(len(m.content.split()) for m in request.messages),
        output_tokens=reasoning + sum(len(reply.text.split()) + len(reply.tool_calls) for reply in replies),
        reasoning_tokens=reasoning,
    )
