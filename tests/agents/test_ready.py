"""Each ready-made agent survives a kill in mid-run, repeating only the call that was in flight."""

from collections import Counter

import pytest

from runlane import Agent
from runlane.ready import MapReduceAgent, PlanAndSolveAgent, ReflectionAgent
from runlane.testing import ScriptedModel, call
from tests.agents.helpers import progress
from tests.support.deployment import Deployment
from tests.support.models import text_of
from tests.support.probes import gate, note, until


def scripted(agent, stalls_at, replies):
    """Gives the first reply whose cue is in the last message. At one cue it stalls after a word."""

    async def script(request):
        cue = next(cue for cue in replies if cue in request.messages[-1].content)
        note(f"{agent}: {cue}")
        if cue == stalls_at:
            yield "so "
            await gate("kill")
        yield replies[cue]

    return ScriptedModel(script)


def look_up() -> str:
    note("react: tool")
    return "found"


react = Agent(
    "react", tools=[look_up], model=scripted("react", "found", {"task": call("look_up"), "found": "done"})
)
reflection = ReflectionAgent.using(
    key="reflection",
    model=scripted(
        "reflection",
        "too short",
        {
            "too short": "better",
            "better": {"good_enough": True},
            "rough": {"good_enough": False, "problems": "too short"},
            "task": "rough",
        },
    ),
)
planner = PlanAndSolveAgent.using(
    key="planner",
    model=scripted(
        "planner",
        "step: two",
        {
            "Finding: so 2\n\nNow answer": "3",
            "step: two": "2",
            "step: one": "1",
            "task": {"steps": ["one", "two"]},
        },
    ),
)
mapper = Agent("mapper", model=scripted("research", "west", {"east": "dry", "west": "wet"}))
research = MapReduceAgent.using(
    key="research",
    mapper=mapper,
    model=scripted("research", None, {"Result: so wet": "mixed", "task": {"result": ["east", "west"]}}),
)
remembering = Agent(
    "remembering",
    model=ScriptedModel(lambda request: "noted"),
    memory=scripted("memory", "task", {"task": "the notes"}),
)


@pytest.fixture(scope="module")
def killed(redis_server, tmp_path_factory):
    """One kill for all five, since starting workers is most of the time."""
    deployment = Deployment(redis_server.url, tmp_path_factory.mktemp("ready"), __name__, lease_seconds=1)
    client = deployment.client
    try:
        doomed = deployment.worker()
        for key in ("react", "reflection", "planner", "research"):
            client.send(key, "task", id=key)
        client.send(remembering, "task", conversation_id="c").result()
        deployment.wait_for_note("at kill", count=5)
        until(lambda: [each.state for each in client.runs() if each.agent == "mapper"].count("completed"))
        doomed.kill()
        deployment.open("kill")
        deployment.worker()
        yield deployment
    finally:
        deployment.close()


def repeated(deployment, agent):
    return {line.partition(": ")[2]: n for line, n in Counter(deployment.notes(f"{agent}:")).items() if n > 1}


def test_tool_calling(killed):
    run = killed.client.get("react")
    assert run.result() == text_of(run.events()) == "so done"
    assert repeated(killed, "react") == {"found": 2}


def test_reflection(killed):
    run = killed.client.get("reflection")
    assert run.result() == "so better"
    assert [each["draft"] for each in progress(run)] == ["rough", "so better"]
    assert repeated(killed, "reflection") == {"too short": 2}


def test_plan_and_solve(killed):
    run = killed.client.get("planner")
    assert run.result() == text_of(run.events()) == "3"
    assert progress(run) == [{"plan": ["one", "two"]}, {"finished_step": 1}, {"finished_step": 2}]
    assert repeated(killed, "planner") == {"step: two": 2}


def test_map_reduce(killed):
    run = killed.client.get("research")
    assert (run.result(), progress(run)) == ("mixed", [{"parts": 2}])
    assert repeated(killed, "research") == {"west": 2}


def test_working_memory(killed):
    assert until(lambda: killed.client.conversation("c").summary().text) == "so the notes"
    assert repeated(killed, "memory") == {"task": 2}
