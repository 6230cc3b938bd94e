"""Promises 4 to 6: turns run in order, commit whole, and stay with their user."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest

from runlane import Agent, BaseAgent, Message, Refused, RunCancelled, RunFailed
from runlane.testing import ScriptedModel, call
from tests.support.models import ECHO, OBEY, calls, first
from tests.support.probes import gate, note, until


class Counter(BaseAgent):
    key = "counter"
    model = ECHO
    memory = False

    async def process(self, input, ctx):
        await asyncio.sleep(random.random() / 200)
        return [message.content for message in ctx.history if message.role == "user"]


async def quick() -> str:
    return "quick result"


async def held(name: str) -> str:
    await gate(name)
    return "held result"


tools = Agent("tools", model=OBEY, tools=[quick, held], memory=False)
failing = Agent(
    "failing",
    model=ScriptedModel(
        lambda request: call("quick") if request.messages[-1].role == "user" else ValueError("no")
    ),
    tools=[quick],
)


def follow_up(text: str):
    note(f"follow up {text}")


class Committer(BaseAgent):
    key = "committer"
    model = ECHO
    memory = False

    async def process(self, input, ctx):
        ctx.defer(follow_up, ctx.run_id)
        ctx.memory.set("last", input)
        ctx.memory.add([Message(role="system", content="added")])
        await ctx.step(gate, input)
        if input == "fails":
            raise ValueError("no")
        return "committed"


class Stateful(BaseAgent):
    key = "stateful"
    model = ECHO

    async def process(self, input, ctx):
        earlier, self.seen = getattr(self, "seen", None), input
        stored = await ctx.store.get("secret")
        await ctx.store.put("secret", input)
        return [earlier, stored]


def shape(client, conversation):
    return [(each.role, each.is_error) for each in client.conversation(conversation).messages()]


def test_turns_run_in_the_order_sent_across_workers_and_duplicates(deploy):
    deployment = deploy(concurrency=4)
    deployment.workers(3)
    requests = [
        {"id": f"{chat}-{turn}", "agent": "counter", "input": str(turn), "conversation_id": chat}
        for turn in range(25)
        for chat in "abcdef"
    ]
    for number, request in enumerate(requests):
        deployment.push(request, requests[number // 2])
    for request in requests:
        assert deployment.client.get(request["id"]).result() == [str(n) for n in range(int(request["input"]))]
    assert deployment.redis.xlen(deployment.key("results")) == len(requests)


def test_a_queued_turn_waits_and_a_rejected_one_leaves_no_trace(served, client):
    running = client.send("tools", calls(("held", {"name": "busy"})), conversation_id="busy")
    queued = client.send("counter", "queued", conversation_id="busy")
    with pytest.raises(Refused) as raised:
        client.send("counter", "rejected", conversation_id="busy", on_busy="reject", id="rejected")
    assert raised.value.code == client.get("rejected").final().error.code == "busy"
    assert first(queued, "waiting").reason == "lane"
    served.open("busy")
    assert running.result() == "held result"
    assert len(queued.result()) == 1
    assert len(client.send("counter", "", conversation_id="busy", on_busy="reject").result()) == 2


def test_an_interrupt_cancels_the_lane_and_keeps_the_calls_that_happened(served, client):
    asked = calls("quick", ("held", {"name": "interrupted"}))
    running = client.send("tools", asked, conversation_id="interrupt")
    queued = client.send("counter", "queued", conversation_id="interrupt")
    first(running, "tool_result", name="quick")
    assert client.send("counter", "stop", conversation_id="interrupt", on_busy="interrupt").result() == [
        asked,
        "queued",
    ]
    assert running.final().type == queued.final().type == "cancelled"
    messages = client.conversation("interrupt").messages()
    assert [each.role for each in messages] == [
        "user",
        "assistant",
        "tool",
        "tool",
        "user",
        "user",
        "assistant",
    ]
    assert [each.call_id for each in messages[2:4]] == [each.id for each in messages[1].tool_calls]
    assert (messages[2].content, messages[3].is_error) == ("quick result", True)


def test_a_failed_turn_keeps_its_calls_and_frees_the_lane(client):
    with pytest.raises(RunFailed):
        client.send("failing", "go", conversation_id="failed").result()
    assert shape(client, "failed") == [("user", False), ("assistant", False), ("tool", False)]
    assert client.send("counter", "next", conversation_id="failed").result() == ["go"]


def test_a_turn_cancelled_while_queued_never_enters_the_history(served, client):
    client.send("tools", calls(("held", {"name": "ahead"})), conversation_id="skip")
    client.send("counter", "withdrawn", conversation_id="skip").cancel()
    last = client.send("counter", "last", conversation_id="skip")
    served.open("ahead")
    assert "withdrawn" not in last.result()


def test_a_delayed_turn_joins_its_lane_when_due_in_the_order_sent(client):
    due = datetime.now(UTC) + timedelta(seconds=2)
    later = [
        client.send("counter", name, id=f"due-{name}", conversation_id="due", not_before=due)
        for name in "zya"
    ]
    assert client.send("counter", "now", conversation_id="due").result() == []
    assert later[-1].result() == ["now", "z", "y"]
    assert later[0].final().time >= due - timedelta(milliseconds=1)


@pytest.mark.parametrize("ending", ["completes", "fails", "cancelled"])
def test_the_result_the_history_and_the_jobs_are_committed_together_or_not_at_all(served, client, ending):
    run, conversation = client.send("committer", ending, conversation_id=ending), client.conversation(ending)
    served.wait_for_note(f"at {ending}")
    assert (conversation.messages(), conversation.state(), len(conversation.active_runs())) == ([], {}, 1)
    run.cancel() if ending == "cancelled" else served.open(ending)
    run.final()
    until(lambda: not conversation.active_runs())
    happened = (
        [each.content for each in conversation.messages()],
        conversation.state(),
        served.notes(f"follow up {run.id}"),
    )
    if ending == "completes":
        assert happened == ([ending, "added", "committed"], {"last": ending}, [f"follow up {run.id}"])
    else:
        assert happened == ([ending], {}, [])
        with pytest.raises((RunFailed, RunCancelled)):
            run.result()


@pytest.mark.parametrize(("owner", "other"), [("ann", "bob"), ("ann", None), (None, "bob")])
def test_a_conversation_belongs_to_the_user_who_began_it(served, client, owner, other):
    chat = f"owned-{owner}-{other}"
    client.send("counter", "mine", conversation_id=chat, user_id=owner).result()
    pubsub = served.redis.pubsub()
    pubsub.subscribe(served.key(f"conversation:{chat}"))
    assert pubsub.get_message(timeout=10)["type"] == "subscribe"
    theirs = client.conversation(chat, user_id=other)
    intrusions = [theirs.messages, theirs.summary, theirs.state, theirs.clear, theirs.active_runs]
    for intrude in [
        *intrusions,
        lambda: client.send("counter", "x", conversation_id=chat, user_id=other, on_busy="interrupt"),
    ]:
        with pytest.raises(Refused) as raised:
            intrude()
        assert raised.value.code == "forbidden"
    again = client.send("counter", "again", conversation_id=chat, user_id=owner)
    assert again.result() == ["mine"]
    assert again.id.encode() in pubsub.get_message(timeout=10)["data"]


def test_nothing_of_one_run_reaches_another(client):
    assert [client.send("stateful", name).result() for name in "ab"] == [[None, None]] * 2
    assert [client.send("stateful", name, conversation_id=f"apart-{name}").result() for name in "ab"] == [
        [None, None]
    ] * 2
    assert client.send("stateful", "c", conversation_id="apart-a").result() == [None, "a"]
