"""Mistakes in a declaration fail before any run, and name the fix."""

import socket
from collections.abc import Callable
from types import ModuleType

import pytest
from pydantic import BaseModel

from runlane import Agent, BaseAgent, Hooks, UsageError, tool
from runlane.ready import MapReduceAgent
from runlane_agents.registry import Registry
from tests.support.models import ECHO


class Base(BaseAgent):
    async def process(self, input, ctx):
        return input


class Audience(BaseModel):
    audience: str = ""


def add(a: int, b: int) -> int:
    return a + b


def takes_a_socket(connection: socket.socket) -> None: ...


def takes_a_function(callback: Callable[[], int]) -> None: ...


def takes_anything(*values: int) -> None: ...


def plain_generator(self, input, ctx):
    yield input


def declare(base=Base, /, **attributes):
    return type("Declared", (base,), {"key": "declared", **attributes})


def start(*agents):
    module = ModuleType("shop")
    vars(module).update({f"agent_{number}": each for number, each in enumerate(agents)})
    registry = Registry.of(module, default_models=[ECHO])
    registry.check()
    for each in registry.agents.values():
        each.info()


MISTAKES = {
    "key: give up to 64": lambda: declare(key="has space"),
    "did you mean 'system_prompt'": lambda: declare(system_promt="x"),
    "did you mean 'max_steps'": lambda: Agent("a", max_step=3),
    "did you mean 'temperature'": lambda: declare(options={"temprature": 1}),
    "max_steps: Input should be greater than 0": lambda: declare(max_steps=0),
    "model: give a name": lambda: declare(model=3),
    "needs a `process` method": lambda: declare(BaseAgent),
    "did you mean 'audience'": lambda: declare(system_prompt="For {audiense}", PromptInput=Audience),
    "two tools are called 'add'": lambda: declare(tools=[add, add]),
    "is not a tool": lambda: declare(tools=["add"]),
    r"use tool\(\.\.\., name=\)": lambda: declare(tools=[lambda: 1]),
    "'takes_a_socket' need types that JSON can carry": lambda: declare(tools=[takes_a_socket]),
    "'takes_a_function' need types that JSON can carry": lambda: declare(tools=[takes_a_function]),
    "give it parameters that have names": lambda: declare(tools=[takes_anything]),
    "did you mean 'timeout_seconds'": lambda: declare(tools=[tool(add, timeout=3)]),
    "hooks.0: Input should be an instance of Hooks": lambda: declare(hooks=[Hooks]),
    "must extend WorkingMemoryAgent": lambda: declare(memory=Base),
    "agent 'a'.*socket": lambda: Agent("a", input=socket.socket),
    "needs a `key`": lambda: declare(tools=[tool(Base, name="keyless")]),
    "set `mapper`": lambda: MapReduceAgent.using(key="research"),
    "async def": lambda: declare(process=plain_generator),
    "no agents in shop": lambda: Base,
}


@pytest.mark.parametrize("fix", MISTAKES)
def test_a_mistake_names_the_fix(fix):
    with pytest.raises(UsageError, match=fix):
        start(MISTAKES[fix]())


def test_a_subclass_that_inherits_its_key_is_caught():
    parent = declare()
    with pytest.raises(UsageError, match="a subclass needs a key of its own"):
        start(parent, type("Child", (parent,), {}))


def test_an_agent_cannot_be_changed():
    with pytest.raises(UsageError, match="declare another"):
        Agent("a").system_prompt = "other"


@pytest.mark.parametrize(
    ("declaration", "fix"),
    [
        ("Agent('a', options={'temprature': 1})", "did you mean 'temperature'?"),
        ("Agent('a')", "RUNLANE_MODEL"),
    ],
)
def test_a_worker_stops_with_the_fix_and_no_traceback(deploy, tmp_path, declaration, fix):
    (module := tmp_path / "mistaken.py").write_text(f"from runlane import Agent\na = {declaration}\n")
    done = deploy().cli("worker", module)
    assert done.returncode != 0
    assert fix in done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
