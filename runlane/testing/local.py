"""Runs an agent in this process, through the same journal, suspensions and replays as on a worker."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypedDict, TypeVar, Unpack, assert_never

from pydantic import TypeAdapter

from runlane.client.run import output_of
from runlane.testing.local_host import LocalHost, World
from runlane_agents.agent import AnyAgent, BaseAgent, Model
from runlane_agents.attempt import Attempt
from runlane_agents.host import Completed, Failed, Suspended
from runlane_agents.memory import InProcessMemory
from runlane_agents.models.base import BaseLLMClient
from runlane_agents.registry import Registry
from runlane_agents.scopes import scope_tasks
from runlane_schemas.errors import UsageError, did_you_mean
from runlane_schemas.events import Answer, Event, FinalEvent, ToolCalled
from runlane_schemas.ids import new_id
from runlane_schemas.messages import ToolCall, Usage
from runlane_schemas.requests import from_python
from runlane_schemas.runs import Assignment

In = TypeVar("In")
Out = TypeVar("Out")


class LocalOptions(TypedDict, total=False):
    model: BaseLLMClient
    """Stands in for every model that any agent names. Without it, only clients given in code are called."""
    deps: Any
    agents: Sequence[AnyAgent]
    """Those that the agent runs or defers, unless they are its tools."""
    memory: InProcessMemory
    """Makes the run a turn. Pass the same one again for the next turn."""
    approve: bool | Callable[[ToolCall], bool]
    run_jobs: bool
    """Also run the deferred, background and memory jobs, after the run."""
    files: Mapping[str, bytes]
    """By name."""
    user_id: str
    metadata: dict[str, Any]
    settings: dict[str, Any]
    prompt_input: dict[str, Any]


@dataclass
class LocalRun(Generic[Out]):
    output: Out
    events: list[Event]
    usage: Usage
    jobs: list[Assignment] = field(default_factory=list)

    @property
    def text(self) -> str:
        """What a subscriber would show."""
        answer = Answer()
        for event in self.events:
            answer.add(event)
        return answer.text

    @property
    def tool_calls(self) -> list[ToolCalled]:
        return [event for event in self.events if event.type == "tool_call"]


def run_agent(
    agent: BaseAgent[In, Out] | type[BaseAgent[In, Out]], input: In, **options: Unpack[LocalOptions]
) -> LocalRun[Out]:
    """Run an agent to its end, skipping back-off waits. Raises `RunFailed` as a client would."""
    return asyncio.run(run_agent_async(agent, input, **options))


async def run_agent_async(
    agent: BaseAgent[In, Out] | type[BaseAgent[In, Out]], input: In, **options: Unpack[LocalOptions]
) -> LocalRun[Out]:
    for name in options.keys() - LocalOptions.__optional_keys__:
        raise UsageError(
            f"run_agent has no option {name!r}{did_you_mean(name, LocalOptions.__optional_keys__)}"
        )
    scope_tasks(asyncio.get_running_loop())
    registry = _OfflineRegistry([agent, *options.get("agents", ())], options.get("model"))
    world = World(options.get("memory", InProcessMemory()), options.get("files", {}), options.get("approve"))
    fields: dict[str, Any] = {
        name: options.get(name)
        for name in ("user_id", "metadata", "settings", "prompt_input")
        if name in options
    }
    fields |= {"conversation_id": "conversation" if "memory" in options else None, "files": list(world.files)}
    request = from_python({"id": new_id(), "agent": agent.key, "input": input, **fields})
    host = LocalHost(world, Assignment.model_validate(dict(request)))
    async with registry.opened():
        registry.deps = options.get("deps")
        final = await _to_the_end(registry, host)
        adapter: TypeAdapter[Out] = registry.agents[agent.key].output
        output = output_of(final, adapter)
        for job in world.jobs if options.get("run_jobs") else ():  # the list grows as jobs defer more
            output_of(await _to_the_end(registry, LocalHost(world, job)), None)
    return LocalRun(output, host.events, getattr(final, "usage", Usage()), world.jobs)


async def _to_the_end(registry: Registry, host: LocalHost) -> FinalEvent:
    if (key := host.assignment.agent) not in registry.agents:
        raise UsageError(f"the agent runs {key!r}; pass that agent in run_agent(..., agents=[...])")
    attempt: Attempt | None = None
    while True:
        if attempt is None or (attempt.journal.closed and host.news.empty()):
            run = await host.claim(registry.agents[key].agent.history_tokens)
            attempt = Attempt(registry, key, run, host, host.news.put_nowait)
        match outcome := await host.news.get():
            case Completed() | Failed():
                return await host.finish(outcome)
            case Suspended():
                for child in host.resume(outcome):
                    final = await _to_the_end(registry, child)
                    host.signals[final.run_id] = final.model_dump_json()
                for signal, value in host.signals.items():
                    attempt.journal.parking.deliver(signal, value)
                attempt.journal.parking.skip_to(host.now())
            case _:
                assert_never(outcome)


class _OfflineRegistry(Registry):
    """A unit test must never reach a provider by accident."""

    def __init__(self, agents: Sequence[AnyAgent], model: BaseLLMClient | None) -> None:
        super().__init__(agents, default_models=[model] if model else [])

    def clients(self, models: Sequence[Model]) -> dict[str, BaseLLMClient]:
        if not self.default_models and not (
            models and all(isinstance(each, BaseLLMClient) for each in models)
        ):
            raise UsageError("pass run_agent a model, such as model=ScriptedModel([...])")
        return super().clients(self.default_models or models)
