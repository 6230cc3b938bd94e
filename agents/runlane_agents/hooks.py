"""Hooks: code that watches runs, model calls and tool calls."""

import inspect
from collections.abc import Awaitable, Sequence
from typing import TYPE_CHECKING, Any

import structlog

from runlane_agents.models.base import ModelRequest
from runlane_schemas.errors import ErrorInfo
from runlane_schemas.messages import Message, ToolCall, Usage

if TYPE_CHECKING:
    from runlane_agents.context import Context

log = structlog.get_logger("runlane")


class Hooks:
    """Override any of these, as `async def` or as a quick plain `def`.

    They run when the work really happens, never for a replayed step. An exception from a `*_started`
    hook fails what was starting; one from the others is logged.
    """

    def run_started(self, ctx: "Context", input: Any) -> Awaitable[None] | None:
        """Once an attempt; `ctx.attempt` says which."""

    def run_completed(self, ctx: "Context", output: Any) -> Awaitable[None] | None: ...

    def run_failed(self, ctx: "Context", error: ErrorInfo) -> Awaitable[None] | None: ...

    def model_started(self, ctx: "Context", request: ModelRequest) -> Awaitable[None] | None: ...

    def model_ended(self, ctx: "Context", reply: Message, usage: Usage) -> Awaitable[None] | None: ...

    def model_failed(self, ctx: "Context", error: ErrorInfo) -> Awaitable[None] | None: ...

    def tool_started(self, ctx: "Context", call: ToolCall) -> Awaitable[None] | None: ...

    def tool_ended(self, ctx: "Context", call: ToolCall, result: Any) -> Awaitable[None] | None: ...

    def tool_failed(self, ctx: "Context", call: ToolCall, error: ErrorInfo) -> Awaitable[None] | None: ...


async def notify(hooks: Sequence[Hooks], event: str, ctx: "Context", *details: Any) -> None:
    for each in hooks:
        try:
            if inspect.isawaitable(result := getattr(each, event)(ctx, *details)):
                await result
        except Exception:
            if event.endswith("_started"):
                raise
            log.exception("a hook failed", hook=event)
