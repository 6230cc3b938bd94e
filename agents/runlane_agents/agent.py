"""`BaseAgent`: what every agent declares, and the one method that it implements."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self

from pydantic import BaseModel
from typing_extensions import TypeIs, TypeVar

from runlane_agents.hooks import Hooks
from runlane_agents.models.base import BaseLLMClient, ModelOptions
from runlane_schemas.errors import UsageError, did_you_mean
from runlane_schemas.runs import Budget

if TYPE_CHECKING:
    from runlane_agents.context import Context

In = TypeVar("In", default=str)
Out = TypeVar("Out", default=Any)

Model = str | BaseLLMClient
Models = Model | Sequence[Model]
"""A model, or several to fall back through."""


class BaseAgent(ABC, Generic[In, Out]):
    """An agent. It is instantiated for each attempt, so nothing left on `self` reaches another run."""

    key: str = ""
    """What requests call it. A class without one is a base for others, and is not served."""
    name: str = ""
    description: str = ""
    system_prompt: str = ""
    """`{field}` is filled from `PromptInput`; other braces stay as they are."""
    model: Models | None = None
    """By default, the worker's `RUNLANE_MODEL`; `[]` for an agent that calls none."""
    options: ModelOptions | dict[str, Any] = ModelOptions()
    tools: Sequence[Any] = ()
    """Functions, agents, MCP servers, or any of them wrapped by `tool(...)`."""
    jobs: Sequence[Callable[..., Any]] = ()
    """Functions for `ctx.defer` that the agent's module does not hold at its top level."""
    hooks: Sequence[Hooks] = ()
    max_steps: int = 25
    """Model calls in one tool loop."""
    retries: int = 5
    """Further tries of a step, or of `process`, after a passing fault."""
    budget: Budget = Budget()
    concurrency: int | None = None
    """The most runs at once, across all workers."""
    accepts_files: bool = False
    history_tokens: int = 8000
    memory: "bool | Models | type[BaseAgent[Any, Any]]" = True
    """Working memory: False turns it off, a model gives it that model, an agent class replaces it."""
    idle_seconds: float = 300
    """How long a model may send nothing before the call counts as a passing fault."""

    Settings: ClassVar[type[BaseModel] | None] = None
    PromptInput: ClassVar[type[BaseModel] | None] = None

    @abstractmethod
    def process(self, input: In, ctx: "Context") -> Awaitable[Out] | AsyncIterator[str] | Out:
        """Do the work. Code outside steps runs again on every resume.

        It may be `async def`, a plain `def` (run in a thread), or an async generator of text.
        """

    def describe(self, user_id: str | None) -> str:
        """What a model that may call this agent is told about it."""
        return self.description

    def children(self) -> Sequence["AnyAgent"]:
        """Agents that this one runs, for its worker to serve too. Asked once, when the module loads."""
        return ()

    @classmethod
    def using(cls, **attributes: Any) -> type[Self]:
        """A subclass with these attributes, as in `Reflection.using(key="essay", rounds=3)`."""
        for name in attributes:
            if not hasattr(cls, name):
                raise UsageError(f"{cls.__name__} has no attribute {name!r}{did_you_mean(name, dir(cls))}")
        return type(cls.__name__, (cls,), {"__module__": cls.__module__, **attributes})


AnyAgent = BaseAgent[Any, Any] | type[BaseAgent[Any, Any]]


def is_agent(value: object) -> TypeIs[AnyAgent]:
    return isinstance(value, BaseAgent) or (isinstance(value, type) and issubclass(value, BaseAgent))
