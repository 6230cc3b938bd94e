"""History, state, the window and working memory."""

import json
import re

import pytest

from runlane import Agent, BaseAgent, Message, Refused
from runlane.models import ModelError, ToolCall
from runlane.ready import WorkingMemoryAgent
from runlane.testing import InProcessMemory, ScriptedModel
from runlane_agents.memory import Changes, read_all
from runlane_schemas.ids import new_id
from runlane_schemas.messages import Summary
from runlane_workers.store.address import Address
from runlane_workers.store.batcher import Batcher
from runlane_workers.store.memory import RedisMemory
from tests.agents.helpers import MIRROR, failure
from tests.support.models import ECHO, OBEY, calls
from tests.support.probes import gate, note, until


def facts_in(request):
    text = " ".join([request.system, *(each.content for each in request.messages)])
    return sorted(set(re.findall(r"fact-\w+", text)))


async def _keep_notes(request):
    """Perfect notes. Some facts make the first call that meets them stall or fail."""
    facts = facts_in(request)
    count = note(f"notes {facts[0] if facts else ''}")
    if count == 1 and facts and facts[0].startswith("fact-0stall"):
        await gate(facts[0])
    if count == 1 and "fact-0fail" in facts:
        raise ModelError("no notes today")
    return " ".join(facts)


NOTES = ScriptedModel(_keep_notes)
COUNT = ScriptedModel(lambda request: str(len(facts_in(request))))


class Terse(WorkingMemoryAgent):
    system_prompt = "Keep only fact-terse."


def add(a: int, b: int) -> int:
    return a + b


counter = Agent("counter", model=COUNT, memory=NOTES, history_tokens=100)
patient = Agent("patient", model=COUNT, memory=NOTES)
forgetful = Agent("forgetful", model=COUNT, memory=False, history_tokens=100)
own_model = Agent("own_model", model=NOTES)
terse = Agent("terse", model=NOTES, memory=Terse)
mirror = Agent("mirror", model=MIRROR, memory=False, history_tokens=100)
adder = Agent("adder", model=OBEY, tools=[add], memory=False)
DOWN = ScriptedModel(lambda _: ModelError("down"))
rescued = Agent("rescued", model=NOTES, memory=DOWN, history_tokens=100)
unlucky = Agent(
    "unlucky",
    model=ScriptedModel(lambda request: ModelError("down") if "notes" in request.system else "fine"),
    memory=DOWN,
    history_tokens=100,
)


class Keeper(BaseAgent):
    key = "keeper"
    model = ECHO
    memory = False

    async def process(self, input, ctx):
        ctx.memory.set("visits", await ctx.memory.get("visits", 0) + 1)
        if input == "clear":
            ctx.memory.clear()
        if input in ("add", "fail"):
            ctx.memory.add([Message(role="system", content="added", metadata={"by": "keeper"})])
        if input == "fail":
            raise RuntimeError("after changing memory")
        return [await ctx.memory.get("visits"), len(await ctx.memory.messages()), len(ctx.history)]


def say(client, agent, conversation, *texts):
    return [client.send(agent, text, conversation_id=conversation).result() for text in texts]


def settle(client, conversation):
    until(lambda: not client.conversation(conversation).active_runs())
    return client.conversation(conversation).summary()


def facts(opening, count):
    return [f"fact-0{opening}", *(f"fact-{number}" for number in range(1, count))]


def test_a_turn_leaves_its_messages_in_the_history(client):
    say(client, adder, "sum", calls(("add", {"a": 1, "b": 2})))
    asked, called, result, answer = messages = client.conversation("sum").messages()
    assert [each.role for each in messages] == ["user", "assistant", "tool", "assistant"]
    assert (result.call_id, result.content, answer.content) == (called.tool_calls[0].id, "3", "3")
    assert asked.time <= answer.time


def test_a_client_gets_adds_to_and_clears_the_history(client):
    conversation = client.conversation("edited")
    added = [
        Message(role="user", content="earlier", metadata={"id": 1}),
        Message(role="system", content="vip"),
    ]
    conversation.add(added)
    assert conversation.messages() == added
    seen = json.loads(say(client, mirror, "edited", "now")[0])["messages"]
    assert seen == [["user", "earlier"], ["user", "[Note] vip"], ["user", "now"]]
    conversation.clear()
    assert json.loads(say(client, mirror, "edited", "anew")[0])["messages"] == [["user", "anew"]]
    with pytest.raises(Refused, match="another user"):
        client.conversation("edited", user_id="other").messages()


def test_an_agent_gets_adds_to_and_clears_the_history(client):
    assert say(client, Keeper, "kept", "add", "look", "clear", "look") == [
        [1, 0, 0],
        [2, 3, 3],
        [3, 5, 5],
        [4, 2, 2],
    ]


def test_a_failed_turn_changes_no_state_and_adds_nothing(client):
    failure(client.send(Keeper, "fail", conversation_id="failed"))
    conversation = client.conversation("failed")
    assert (conversation.state(), [each.content for each in conversation.messages()]) == ({}, ["fail"])


def test_memory_without_a_conversation_names_the_fix(client):
    assert "conversation_id" in failure(client.send(Keeper, "look")).message


def test_state_lasts_across_workers(deploy):
    deployment = deploy()
    deployment.client.conversation("moved").set("visits", 10)
    for visits in (11, 12):
        worker = deployment.worker()
        assert say(deployment.client, Keeper, "moved", "look")[0][0] == visits
        worker.kill()


@pytest.mark.parametrize("padding", range(0, 400, 50))
def test_the_window_fits_its_budget_and_never_splits_a_call_from_its_result(client, padding):
    asked = [ToolCall(id=name, name="add") for name in "ab"]
    client.conversation(f"split-{padding}").add(
        [
            Message(role="user", content="x" * 400),
            Message(role="assistant", tool_calls=asked),
            *(Message(role="tool", call_id=each.id, content="real") for each in asked),
            Message(role="assistant", content="y" * padding),
        ]
    )
    seen = json.loads(say(client, mirror, f"split-{padding}", "now")[0])["messages"]
    whole = [["assistant", ""], ["tool", "real"], ["tool", "real"]]
    assert seen[:-2] in ([], whole)
    assert padding or seen[:-2] == whole
    assert sum(len(content) for _, content in seen[:-1]) <= 400


@pytest.mark.parametrize("opening", ["calm", "fail", "stall"])
def test_every_message_is_in_the_window_or_the_summary_however_memory_jobs_fare(served, client, opening):
    told = facts(opening, 9)
    counts = say(client, counter, opening, told[0])
    served.wait_for_note(f"notes {told[0]}")
    counts += say(client, counter, opening, *told[1:])
    served.open(told[0])
    assert counts == [str(number) for number in range(1, 10)]
    assert settle(client, opening) == Summary(text=" ".join(told), through=18)


def test_a_turn_takes_notes_with_its_own_model_while_the_memory_model_is_down(client):
    client.conversation("rescued").add([Message(role="user", content="fact-old " * 100)])
    assert say(client, rescued, "rescued", "fact-new") == ["fact-new fact-old"]


def test_a_turn_fails_rather_than_forget_when_no_notes_can_be_made(client):
    client.conversation("unlucky").add([Message(role="user", content="fact-old " * 100)])
    assert failure(client.send(unlucky, "fact-new", conversation_id="unlucky")).code == "model_error"


def test_a_long_imported_history_is_summarised_before_the_first_turn(client):
    told = facts("long", 100)
    client.conversation("long").add(Message(role="user", content=f"{each} {'x' * 1000}") for each in told)
    assert say(client, counter, "long", "well?") == ["100"]


def test_a_burst_of_turns_is_summarised_by_two_jobs(served, client):
    told = facts("stall_burst", 8)
    say(client, patient, "burst", told[0])
    served.wait_for_note(f"at {told[0]}")
    say(client, patient, "burst", *told[1:])
    served.open(told[0])
    assert settle(client, "burst").through == 16
    assert len(served.notes(f"notes {told[0]}")) == 2


def test_a_slow_job_cannot_bring_back_a_cleared_history(served, client):
    say(client, patient, "cleared", "fact-0stall_cleared")
    served.wait_for_note("at fact-0stall_cleared")
    client.conversation("cleared").clear()
    served.open("fact-0stall_cleared")
    assert settle(client, "cleared").text == ""
    assert say(client, patient, "cleared", "fact-new") == ["1"]


def test_memory_can_be_turned_off(client):
    assert int(say(client, forgetful, "off", *facts("off", 6))[-1]) < 6
    assert {each.kind for each in client.runs(1000) if each.conversation_id == "off"} == {"request"}


def test_memory_uses_the_agents_model_or_a_class_of_ones_own(client):
    say(client, own_model, "own", "fact-a")
    say(client, terse, "terse", "fact-b")
    assert (settle(client, "own").text, settle(client, "terse").text) == ("fact-a", "fact-b fact-terse")


@pytest.fixture(params=["in process", "redis"])
async def memory(request, served):
    if request.param == "in process":
        yield InProcessMemory()
    else:
        batcher = Batcher(Address(served.url), served.namespace)
        yield RedisMemory(batcher, new_id(), "u1")
        await batcher.close()


def numbered(count):
    return [Message(role="user", content=f"é{number:03}") for number in range(count)]


async def test_contract_a_new_conversation_is_empty(memory):
    assert (await read_all(memory), await memory.summary(), await memory.state()) == ([], Summary(), {})


async def test_contract_pages_hold_what_fits_and_at_least_one(memory):
    await memory.apply(Changes(messages=(messages := numbered(150))))
    assert await read_all(memory) == messages
    three = sum(len(each.stored().encode()) for each in messages[70:73])
    for max_bytes, count in [(0, 1), (three - 1, 2), (three, 3)]:
        assert (await memory.read(70, max_bytes)).messages() == messages[70 : 70 + count]
    assert not (await memory.read(150, 1000)).stored


async def test_contract_state_keeps_json_and_null_removes(memory):
    await memory.apply(Changes(state={"big": str(2**70), "empty": "[]", "gone": "1"}))
    await memory.apply(Changes(state={"gone": "null"}, clear=True))
    assert await memory.state() == {"big": 2**70, "empty": []}


async def test_contract_a_stale_summary_is_turned_away(memory):
    await memory.apply(Changes(messages=numbered(4), summary=Summary(text="newer", through=4)))
    for through in (2, 4):
        await memory.apply(Changes(summary=Summary(text="stale", through=through)))
    assert (await memory.summary()).text == "newer"


async def test_contract_clearing_keeps_positions_and_turns_old_notes_away(memory):
    await memory.apply(Changes(messages=numbered(4), summary=Summary(text="old", through=2)))
    await memory.apply(Changes(clear=True, messages=(after := numbered(2))))
    await memory.apply(Changes(summary=Summary(text="of what was cleared", through=6)))
    page = await memory.read(0, 1000)
    assert (page.start, page.messages(), await memory.summary()) == (4, after, Summary(since=4, through=4))
