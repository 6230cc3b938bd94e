"""Checks an agent once, when its module loads, and keeps what every run of it needs."""

import inspect
import re
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from pydantic import BaseModel, Field, PydanticUserError, TypeAdapter, ValidationError, create_model

from runlane_agents.agent import AnyAgent, BaseAgent, Model, Models
from runlane_agents.hooks import Hooks
from runlane_agents.io_types import io_types
from runlane_agents.models.base import BaseLLMClient, ModelOptions
from runlane_agents.tools import Tool, ToolSource, tool
from runlane_agents.values import PLACEHOLDER, NoValues
from runlane_schemas.errors import UsageError, did_you_mean, explain
from runlane_schemas.ids import KEY_PATTERN
from runlane_schemas.runs import MEMORY_TASK, AgentInfo, Budget

ATTRIBUTES = list(BaseAgent.__annotations__)


class _Attributes(BaseModel, from_attributes=True, arbitrary_types_allowed=True):
    name: str
    description: str
    system_prompt: str
    options: ModelOptions
    tools: Sequence[Any]
    jobs: Sequence[Any]
    hooks: Sequence[Hooks]
    max_steps: int = Field(gt=0)
    retries: int = Field(ge=0)
    budget: Budget = Field(strict=True)
    concurrency: int | None = Field(gt=0)
    history_tokens: int = Field(ge=0)
    idle_seconds: float = Field(gt=0)
    Settings: type[BaseModel] | None
    PromptInput: type[BaseModel] | None


class Declaration:
    def __init__(self, source: AnyAgent) -> None:
        self.source = source
        label = source.key or getattr(source, "__name__", type(source).__name__)
        try:
            self.agent = agent = self.instantiate()
            _check_names(agent)
            if inspect.isgeneratorfunction(agent.process):
                raise UsageError("a `process` that yields must be `async def`")
            self.options = _Attributes.model_validate(agent).options
            self.models = as_models(agent.model)
            self.calls_no_model = agent.model is not None and not self.models
            self.tools = as_tools(agent.tools)
            self.input_type, self.output_type = io_types(agent)
            self.input: TypeAdapter[Any] = TypeAdapter(self.input_type)
            self.output: TypeAdapter[Any] = TypeAdapter(self.output_type)
            self.settings = _with_tool_settings(agent.Settings or NoValues, self.tools)
            self.prompt_input = agent.PromptInput or NoValues
            _check_placeholders(agent)
        except ValidationError as error:
            problem = explain(error, known=ModelOptions.model_fields)
            raise UsageError(f"agent {label!r}: {problem}") from None
        except (UsageError, PydanticUserError) as error:
            raise UsageError(f"agent {label!r}: {str(error).splitlines()[0]}") from None

    def instantiate(self) -> BaseAgent[Any, Any]:
        if not isinstance(self.source, type):
            return self.source
        try:
            return self.source()
        except TypeError as error:
            raise UsageError(f"it needs a `process` method, and no arguments to construct: {error}") from None

    @cached_property
    def memory(self) -> "Declaration | None":
        """The agent that keeps this one's working memory."""
        from runlane_agents.ready.working_memory import WorkingMemoryAgent  # built on this module

        choice = self.agent.memory
        if choice is False or (choice is True and self.calls_no_model):
            return None
        if isinstance(choice, type):
            if not issubclass(choice, WorkingMemoryAgent):
                raise UsageError(f"agent {self.agent.key!r}: memory: a class must extend WorkingMemoryAgent")
            return Declaration(choice.using(key=MEMORY_TASK, model=choice.model or self.agent.model))
        model = self.agent.model if choice is True else choice
        return Declaration(WorkingMemoryAgent.using(key=MEMORY_TASK, model=model))

    def info(self) -> AgentInfo:
        agent = self.agent
        return AgentInfo(
            key=agent.key,
            name=agent.name or agent.key,
            description=agent.describe(None),
            tools=[each.name if isinstance(each, Tool) else type(each).__name__ for each in self.tools],
            accepts_files=agent.accepts_files,
            input_schema=self.input.json_schema(),
            output_schema=self.output.json_schema(mode="serialization"),
            settings_schema=self.settings.model_json_schema(),
            prompt_input_schema=self.prompt_input.model_json_schema(),
        )


def as_models(models: Models | None) -> list[Model]:
    if models is None:
        return []
    listed: list[Any] = list(models) if isinstance(models, list | tuple) else [models]
    if not all(each and isinstance(each, str | BaseLLMClient) for each in listed):
        raise UsageError("model: give a name, a BaseLLMClient, or a list of them")
    return listed


def as_tools(targets: Sequence[Any]) -> list[Tool | ToolSource]:
    tools = [each if isinstance(each, ToolSource) else tool(each) for each in targets]
    names = [each.name for each in tools if isinstance(each, Tool)]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"two tools are called {twice!r}; rename one with tool(..., name=)")
    return tools


def _check_names(agent: BaseAgent[Any, Any]) -> None:
    if not isinstance(agent.key, str) or not re.fullmatch(KEY_PATTERN, agent.key):
        raise UsageError("key: give up to 64 of A-Z a-z 0-9 _ . -")
    for name in dir(agent):
        if name in ATTRIBUTES or name.startswith("_") or callable(getattr(type(agent), name, None)):
            continue
        # Only a near miss of something left unset is taken for a typing mistake.
        for meant in get_close_matches(name, ATTRIBUTES, n=1, cutoff=0.88):
            if getattr(agent, meant) is getattr(BaseAgent, meant):
                raise UsageError(f"unknown attribute {name!r}; did you mean {meant!r}?")


def _check_placeholders(agent: BaseAgent[Any, Any]) -> None:
    if agent.PromptInput:
        fields = agent.PromptInput.model_fields
        for name in PLACEHOLDER.findall(agent.system_prompt):
            if name not in fields:
                raise UsageError(
                    f"the prompt has {{{name}}}, which PromptInput lacks{did_you_mean(name, fields)}"
                )


def _with_tool_settings(model: type[BaseModel], tools: Sequence[Tool | ToolSource]) -> type[BaseModel]:
    """A tool's settings are the field with the tool's name."""
    fields: dict[str, Any] = {
        each.name: (each.settings, Field(default_factory=dict, validate_default=True))
        for each in tools
        if isinstance(each, Tool) and each.settings and each.name not in model.model_fields
    }
    return create_model("Settings", __base__=model, **fields) if fields else model
