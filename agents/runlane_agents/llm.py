"""`ctx.llm`: the one way that an agent talks to a model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload

from runlane_agents.agent import Models
from runlane_agents.declaration import as_models
from runlane_agents.files import FILE_TOOLS
from runlane_agents.models.base import ModelOptions
from runlane_agents.output import Expectation, Validator
from runlane_agents.scopes import current_scope
from runlane_agents.tool_loop import Reply, ToolLoop
from runlane_agents.tools import Tool, ToolSource
from runlane_agents.values import fill
from runlane_schemas.errors import UsageError, did_you_mean
from runlane_schemas.messages import Message, as_text

if TYPE_CHECKING:
    from runlane_agents.attempt import Attempt

T = TypeVar("T")


class ChatOptions(TypedDict, total=False):
    system: str
    """By default, the agent's filled `system_prompt`."""
    tools: Sequence[Any]
    """By default, the agent's; inside a tool or step, none."""
    run_tools: bool
    """False returns the model's tool requests unexecuted, in `reply.tool_calls`."""
    history: bool
    """Show the conversation and the request's files, and keep the tool calls. Off inside a tool or step."""
    stream: bool
    """Send chunks. Off for structured output, inside a tool or step, and in a generator."""
    validators: Sequence[Validator]
    output_retries: int
    model: Models
    options: ModelOptions | dict[str, Any]
    max_steps: int
    key: str
    """Finds the recorded steps by this name instead of by their place."""


class LLM:
    def __init__(self, attempt: "Attempt") -> None:
        self._attempt = attempt

    @overload
    async def chat(self, prompt: Any, **options: Unpack[ChatOptions]) -> Reply[str]: ...
    @overload
    async def chat(self, prompt: Any, *, output: type[T], **options: Unpack[ChatOptions]) -> Reply[T]: ...
    @overload
    async def chat(self, prompt: Any, *, output: Any, **options: Unpack[ChatOptions]) -> Reply[Any]: ...
    async def chat(self, prompt: Any, *, output: Any = str, **options: Unpack[ChatOptions]) -> Reply[Any]:
        """Run the tool loop on a prompt: text, a list of `Message`, or any value, which is sent as JSON."""
        for name in options.keys() - ChatOptions.__optional_keys__:
            raise UsageError(
                f"chat() has no option {name!r}{did_you_mean(name, ChatOptions.__optional_keys__)}"
            )
        if "key" not in options:
            return await (await self._loop(prompt, output, options)).run()
        scope = current_scope.get()
        outer = current_scope.set(scope.branch(scope.keyed(options["key"])))
        try:
            return await (await self._loop(prompt, output, options)).run()
        finally:
            current_scope.reset(outer)

    async def tools(self, targets: Sequence[Any] | None = None) -> dict[str, Tool]:
        """The given tools, or the agent's, by name."""
        attempt, registry = self._attempt, self._attempt.registry
        tools = dict(FILE_TOOLS) if targets is None and attempt.agent.accepts_files else {}
        for target in attempt.declared.tools if targets is None else targets:
            found = await target.tools() if isinstance(target, ToolSource) else [registry.tool(target)]
            for each in found:
                if each.name in tools and each.name not in FILE_TOOLS:
                    raise UsageError(f"two tools are called {each.name!r}; rename one")
                tools[each.name] = each
        return tools

    async def _loop(self, prompt: Any, output: Any, options: ChatOptions) -> ToolLoop:
        attempt, declared = self._attempt, self._attempt.declared
        outermost = current_scope.get().level is attempt.journal.root
        history, run_tools = options.get("history", outermost), options.get("run_tools", True)
        is_turn = attempt.run.assignment.is_turn
        return ToolLoop(
            attempt,
            clients=attempt.registry.clients(as_models(options.get("model")) or declared.models),
            options=_laid_over(declared.options, options.get("options")),
            system=options.get("system", fill(attempt.agent.system_prompt, attempt.ctx.prompt_input)),
            window=attempt.window if history and is_turn else None,
            messages=_as_messages(prompt, attempt.run.assignment.files if history else []),
            tools=await self.tools(options.get("tools", None if outermost else ())),
            expected=Expectation(output, options.get("validators", ()), options.get("output_retries", 2)),
            stream=options.get("stream", outermost and output in (str, Any) and not attempt.yields_chunks),
            run_tools=run_tools,
            keeps_history=history and is_turn and run_tools,
            max_steps=options.get("max_steps", attempt.agent.max_steps),
        )


def _as_messages(prompt: Any, files: list[str]) -> list[Message]:
    if isinstance(prompt, list) and prompt and all(isinstance(each, Message) for each in prompt):
        return list(prompt)
    if isinstance(prompt, Message):
        return [prompt]
    return [Message(role="user", content=as_text(prompt), files=files)]


def _laid_over(base: ModelOptions, over: ModelOptions | dict[str, Any] | None) -> ModelOptions:
    if over is None:
        return base
    return base.model_copy(update=ModelOptions.model_validate(over).model_dump(exclude_unset=True))
