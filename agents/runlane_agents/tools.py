"""`Tool`: the one shape that functions, agents and MCP servers take for the model."""

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack, overload

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from runlane_agents.agent import AnyAgent, is_agent
from runlane_agents.io_types import io_types
from runlane_agents.models.base import ToolSchema
from runlane_agents.shapes import object_shape
from runlane_agents.signatures import Signature
from runlane_schemas.errors import ToolError, UsageError, did_you_mean, explain

if TYPE_CHECKING:
    from runlane_agents.context import Context


@dataclass(frozen=True)
class FinalAnswer:
    """Returned by a tool: ends the tool loop, with this as its output."""

    output: Any


@dataclass(frozen=True)
class Stored:
    """Returned by a tool: keeps a large value in `ctx.store`. The model sees a key and the description."""

    value: Any
    description: str


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    timeout_seconds: float | None
    retries: int
    approval: bool
    approval_seconds: float
    background: bool


@dataclass(frozen=True, eq=False)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    """The JSON Schema of the arguments."""
    invoke: Callable[["Context", dict[str, Any]], Awaitable[Any]]
    check: Callable[[dict[str, Any]], object] | None = None
    """Raises `ToolError` for bad arguments, before anyone is asked to approve them."""
    function: Callable[..., Any] | None = None
    agent: AnyAgent | None = None
    settings: type[BaseModel] | None = None
    timeout_seconds: float | None = 300
    retries: int = 0
    """Further tries after an exception; only for a tool that is safe to repeat."""
    approval: bool = False
    approval_seconds: float = 86400
    background: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise UsageError(
                f"{self.name!r} cannot name a tool: use tool(..., name=) with up to 64 of A-Z a-z 0-9 _ -"
            )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the decorated function, as a unit test would."""
        if self.function is None:
            raise UsageError(f"the tool {self.name!r} is not made from a function")
        return self.function(*args, **kwargs)

    def schema(self, user_id: str | None) -> ToolSchema:
        if self.agent and not self.description:
            agent = self.agent() if isinstance(self.agent, type) else self.agent
            return ToolSchema(self.name, agent.describe(user_id), self.parameters)
        return self._schema

    @cached_property
    def _schema(self) -> ToolSchema:
        return ToolSchema(self.name, self.description, self.parameters)


class ToolSource(ABC):
    """Tools that are only known once connected. A worker enters the source once, as it starts."""

    @abstractmethod
    async def tools(self) -> Sequence[Tool]: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:  # noqa: B027
        """Disconnect."""


@overload
def tool(
    target: Any, /, *, settings: type[BaseModel] | None = None, **options: Unpack[ToolOptions]
) -> Tool: ...
@overload
def tool(
    *, settings: type[BaseModel] | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Any], Tool]: ...
def tool(
    target: Any = None, /, *, settings: type[BaseModel] | None = None, **options: Unpack[ToolOptions]
) -> Tool | Callable[[Any], Tool]:
    """Make a tool of a function or an agent. Needed only to set options."""
    for name in options.keys() - ToolOptions.__optional_keys__:
        raise UsageError(
            f"tool(): unknown option {name!r}{did_you_mean(name, ToolOptions.__optional_keys__)}"
        )
    if target is None:
        return partial(tool, settings=settings, **options)
    if is_agent(target):
        return replace(_agent_tool(target, options.pop("timeout_seconds", None)), **options)
    if isinstance(target, Tool):
        made = replace(target, **options) if options else target
        if made.function is None or (made.name == target.name and settings is None):
            return made
        signature = Signature(made.function, made.name, settings or made.settings)  # settings go by its name
        return replace(made, **_parts_of(signature))
    if not callable(target):
        raise UsageError(f"{target!r} is not a tool: give a function, an agent or an MCP server")
    signature = Signature(target, options.get("name"), settings)
    return replace(Tool(signature.name, signature.description, **_parts_of(signature)), **options)


def _parts_of(signature: Signature) -> dict[str, Any]:
    return {
        "parameters": signature.schema,
        "invoke": signature.invoke,
        "check": signature.parse,
        "function": signature.function,
        "settings": signature.settings,
    }


def _agent_tool(agent: AnyAgent, timeout_seconds: float | None) -> Tool:
    if not agent.key:
        raise UsageError(f"{getattr(agent, '__name__', type(agent).__name__)} needs a `key` to be a tool")
    shape = object_shape(io_types(agent)[0], "input")

    def parse(arguments: dict[str, Any]) -> Any:
        try:
            return shape.parse(to_json(arguments))
        except ValidationError as error:
            raise ToolError(f"invalid arguments: {explain(error)}") from None

    async def invoke(ctx: "Context", arguments: dict[str, Any]) -> Any:
        return await ctx.run(agent, parse(arguments), timeout=timeout_seconds)

    # The child keeps the time itself, because its parent is suspended meanwhile.
    name = agent.key.replace(".", "_")
    return Tool(name, "", shape.schema, invoke, check=parse, agent=agent, timeout_seconds=None)
