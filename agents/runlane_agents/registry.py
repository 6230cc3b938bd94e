"""What a worker serves: a module's agents, the functions that they may defer, and shared resources."""

import inspect
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from types import ModuleType
from typing import Any

from runlane_agents.agent import AnyAgent, Model, is_agent
from runlane_agents.declaration import Declaration
from runlane_agents.models.base import BaseLLMClient
from runlane_agents.models.select import client_for
from runlane_agents.tools import Tool, ToolSource, tool
from runlane_schemas.errors import UsageError, did_you_mean


class Registry:
    def __init__(
        self,
        agents: Iterable[AnyAgent],
        modules: Iterable[ModuleType] = (),
        *,
        default_models: Sequence[Model] = (),
        lifespan: Callable[[], Any] | None = None,
    ) -> None:
        self.agents: dict[str, Declaration] = {}
        self.default_models = default_models
        self.deps: Any = None
        self._lifespan = lifespan
        self._clients: dict[str, BaseLLMClient] = {}
        self._functions: dict[str, Any] = {}
        self._tools: dict[Any, Tool] = {}
        for module in modules:
            self._add_functions(vars(module).values())
        for agent in agents:
            self.add(agent)

    @classmethod
    def of(
        cls, module: ModuleType, only: Sequence[str] = (), default_models: Sequence[Model] = ()
    ) -> "Registry":
        """Serve the agents that a module names, and those that they have as tools."""
        found = [each for each in vars(module).values() if is_agent(each) and each.key]
        if not found:
            raise UsageError(f"no agents in {module.__name__}: declare an Agent, or a BaseAgent with a key")
        lifespan = getattr(module, "lifespan", None)
        registry = cls(found, [module], default_models=default_models, lifespan=lifespan)
        for key in only:
            if key not in registry.agents:
                raise UsageError(f"no agent {key!r} in {module.__name__}{did_you_mean(key, registry.agents)}")
        registry.agents = {key: registry.agents[key] for key in only or registry.agents}
        return registry

    def add(self, agent: AnyAgent) -> None:
        if known := self.agents.get(agent.key):
            if known.source is not agent:
                raise UsageError(f"two agents have the key {agent.key!r}; a subclass needs a key of its own")
            return
        declared = self.agents[agent.key] = Declaration(agent)
        tools = [each for each in declared.tools if isinstance(each, Tool)]
        homes = [getattr(agent, "module", None), *(c.__module__ for c in type(declared.agent).__mro__)]
        homes += [each.function.__module__ for each in tools if each.function]
        for name in dict.fromkeys(homes):
            if name in sys.modules and not name.startswith("runlane_"):
                self._add_functions(vars(sys.modules[name]).values())
        self._add_functions(declared.agent.jobs)
        for child in (*(each.agent for each in tools if each.agent), *declared.agent.children()):
            self.add(child)

    def _add_functions(self, candidates: Iterable[Any]) -> None:
        for each in candidates:
            if inspect.isfunction(each) or inspect.ismethod(each) or isinstance(each, Tool):
                self._functions[_label(each)] = each

    def task_for(self, target: Any) -> str:
        """The name by which any worker that serves this module finds the function."""
        label = _label(target)
        if self._functions.get(label) != target:
            raise UsageError(
                f"{label} cannot run as a job, since another worker could not find it: "
                "define it at the top level of the agent's module, or list it in the agent's `jobs`"
            )
        return label

    def function(self, task: str) -> Any:
        return self._functions.get(task)

    def tool(self, target: Any) -> Tool:
        """As `tool(target)`, remembered for the functions that live as long as the worker."""
        if isinstance(target, Tool):
            return target
        if self._functions.get(_label(target)) is not target:
            return tool(target)
        if target not in self._tools:
            self._tools[target] = tool(target)
        return self._tools[target]

    def clients(self, models: Sequence[Model]) -> dict[str, BaseLLMClient]:
        """By the name that limits and cool-downs know them by."""
        if not (models := models or self.default_models):
            raise UsageError("no model: set RUNLANE_MODEL, or give the agent a `model`")
        clients: dict[str, BaseLLMClient] = {}
        for each in models:
            name = each if isinstance(each, str) else each.model
            # One model at two addresses has two limits.
            clients[f"{name}#{len(clients) + 1}" if name in clients else name] = self._client(each)
        return clients

    def _client(self, model: Model) -> BaseLLMClient:
        if not isinstance(model, str):
            return model
        if model not in self._clients:
            self._clients[model] = client_for(model)
        return self._clients[model]

    def check(self) -> None:
        """Fail at start-up, not in a run, when a model or its key is missing."""
        for key, declared in self.agents.items():
            if declared.agent.model is None and not self.default_models:
                raise UsageError(
                    f"agent {key!r} has no model: set RUNLANE_MODEL, or its `model` ([] if it calls none)"
                )
            for each in (declared, declared.memory):
                if each and not each.calls_no_model:
                    self.clients(each.models)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Enter the module's `lifespan` and the tool sources; close them and the models afterwards."""
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._close_clients)
            if lifespan := self._lifespan:
                wrapped = asynccontextmanager(lifespan) if inspect.isasyncgenfunction(lifespan) else lifespan
                if not hasattr(manager := wrapped(), "__aenter__"):
                    raise UsageError("lifespan() must be an `async def` that yields once")
                self.deps = await stack.enter_async_context(manager)
            tools = [each for declared in self.agents.values() for each in declared.tools]
            for source in dict.fromkeys(each for each in tools if isinstance(each, ToolSource)):
                await stack.enter_async_context(source)
            yield

    async def _close_clients(self) -> None:
        given = [each for declared in self.agents.values() for each in declared.models]
        for client in {*self._clients.values(), *given, *self.default_models}:
            if isinstance(client, BaseLLMClient):
                await client.close()


def _label(target: Any) -> str:
    if isinstance(target, Tool):
        return f"{getattr(target.function, '__module__', '')} tool {target.name}"
    return f"{getattr(target, '__module__', '')} {getattr(target, '__qualname__', target)}"
