"""`Context`: everything that an agent or a tool can know and do during a run."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypedDict, Unpack, get_type_hints, overload

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import to_json
from typing_extensions import TypeVar

from runlane_agents import threads
from runlane_agents.agent import AnyAgent, BaseAgent
from runlane_agents.files import Files
from runlane_agents.journal import Step
from runlane_agents.llm import LLM
from runlane_agents.offspring import deferred_job, run_child
from runlane_agents.recall import RunMemory, Store
from runlane_agents.recording import fingerprint
from runlane_agents.scopes import current_scope
from runlane_agents.shapes import ANY, adapter_for
from runlane_agents.tool_step import ToolUse
from runlane_schemas.errors import UsageError
from runlane_schemas.ids import digest
from runlane_schemas.messages import Message, Usage

if TYPE_CHECKING:
    from runlane_agents.attempt import Attempt

T = TypeVar("T")
In = TypeVar("In")
Deps = TypeVar("Deps", default=Any)


class ChildOptions(TypedDict, total=False):
    settings: dict[str, Any]
    prompt_input: dict[str, Any]
    files: list[str]
    timeout: float | None


class Context(Generic[Deps]):
    """`Context[MyDeps]` gives `deps` a type."""

    def __init__(self, attempt: "Attempt") -> None:
        self._attempt = attempt
        asked = attempt.run.assignment
        self.run_id = attempt.run.id
        self.attempt = attempt.run.attempt
        self.user_id = asked.user_id
        self.conversation_id = asked.conversation_id
        self.metadata = asked.metadata
        self.deps: Deps = attempt.registry.deps
        self.llm = LLM(attempt)

    @property
    def settings(self) -> Any:
        """The agent's `Settings`, with the preset's and the request's values."""
        return self._attempt.validated["settings"]

    @property
    def prompt_input(self) -> Any:
        return self._attempt.validated["prompt_input"]

    @cached_property
    def memory(self) -> RunMemory:
        return RunMemory(self._attempt)

    @cached_property
    def store(self) -> Store:
        return Store(self._attempt)

    @cached_property
    def files(self) -> Files:
        return Files(self._attempt)

    @property
    def history(self) -> list[Message]:
        """The latest messages before this turn that fit `history_tokens`. The same on every attempt."""
        return list(self._attempt.window.messages)

    @property
    def tool_history(self) -> list[ToolUse]:
        """The tool calls of this run's chats so far, with what came of them."""
        return list(self._attempt.tool_history)

    @property
    def usage(self) -> Usage:
        """Tokens spent by the steps finished so far, children included."""
        return self._attempt.journal.root.usage

    @property
    def idempotency_key(self) -> str:
        """Names the current step, alike on every try, attempt and `retry()`. Give it to payment APIs."""
        origin = self._attempt.run.assignment.origin or self.run_id
        return digest(f"{origin} {self.user_id} {current_scope.get().level.place}")

    @overload
    async def step(
        self,
        fn: Callable[..., Awaitable[T]],
        /,
        *args: Any,
        key: str | None = None,
        retries: int = 0,
        **kwargs: Any,
    ) -> T: ...
    @overload
    async def step(
        self, fn: Callable[..., T], /, *args: Any, key: str | None = None, retries: int = 0, **kwargs: Any
    ) -> T: ...
    async def step(
        self, fn: Callable[..., Any], /, *args: Any, key: str | None = None, retries: int = 0, **kwargs: Any
    ) -> Any:
        """Call `fn` once and record its result or exception. A crash before that calls it again.

        The result goes through JSON, and comes back as the type that `fn` is annotated to return.
        """
        if not callable(fn):
            raise UsageError("pass ctx.step the function and its arguments, as in ctx.step(fetch, url)")
        name = getattr(fn, "__name__", type(fn).__name__)
        adapter, arguments = _result_adapter(fn), fingerprint([args, kwargs])
        journal = self._attempt.journal

        def body(*_: object) -> Awaitable[Any]:
            return journal.parking.pinned(threads.call(fn, *args, **kwargs))

        return await journal.step(Step("step", name, body, adapter, arguments, retries), key=key)

    @overload
    async def run(
        self,
        agent: BaseAgent[In, T] | type[BaseAgent[In, T]],
        input: In,
        *,
        key: str | None = None,
        **options: Unpack[ChildOptions],
    ) -> T: ...
    @overload
    async def run(
        self, agent: str, input: Any, *, key: str | None = None, **options: Unpack[ChildOptions]
    ) -> Any: ...
    async def run(
        self, agent: AnyAgent | str, input: Any, *, key: str | None = None, **options: Unpack[ChildOptions]
    ) -> Any:
        """Run an agent as a child, on any worker. Cancelling this cancels it. May raise `ChildFailed`."""
        return await run_child(self._attempt, agent, key, {"input": input, **options})

    def defer(self, target: Callable[..., Any] | AnyAgent | str, /, *args: Any, **kwargs: Any) -> None:
        """Run a function or an agent as a separate job, if and when this run completes."""
        scope = current_scope.get()
        job = deferred_job(self._attempt, scope.next("defer"), target, args, kwargs)
        scope.level.keep(("defer", job.stored()))

    def emit(self, data: Any) -> None:
        """Send a `progress` event. A replay does not send it again."""
        to_json(data)  # fails here, in the caller, if it is not data
        self._attempt.once(lambda: self._attempt.host.emit("progress", data=data))

    def block_on(self, work: Coroutine[Any, Any, T]) -> T:
        """From a plain `def`, wait for one of the async methods: `ctx.block_on(ctx.llm.chat(...))`."""
        if self._attempt.on_loop():
            work.close()
            raise UsageError("ctx.block_on is for plain functions; in an async one, use await")
        return threads.wait_on(self._attempt.loop, work)


def _result_adapter(fn: Callable[..., Any]) -> TypeAdapter[Any]:
    plain = inspect.unwrap(getattr(fn, "__func__", getattr(fn, "func", fn)))
    if not getattr(plain, "__annotations__", {}).get("return"):
        return ANY
    try:
        return adapter_for(_return_type(plain))
    except (NameError, PydanticUserError) as error:
        cause = str(error).partition(". ")[0]
        raise UsageError(f"a step must return a type that JSON can carry: {cause}") from None


def _return_type(function: Any) -> Any:
    hint = function.__annotations__["return"]
    return get_type_hints(function, include_extras=True)["return"] if isinstance(hint, str) else hint
