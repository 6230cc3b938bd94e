"""A request goes in, a worker runs it, and events come out."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel

from runlane import Agent, AsyncClient, BaseAgent, Refused, RunFailed
from runlane.testing import ScriptedModel
from tests.support.models import ECHO, OBEY, calls, first, of_type, text_of
from tests.support.probes import gate, note, until


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def _stalls(request):
    yield "one "
    await gate(request.messages[-1].content)
    yield "two"


echo = Agent("echo", model=ECHO)
calculator = Agent("calculator", model=OBEY, tools=[add])
stalling = Agent("stalling", model=ScriptedModel(_stalls))


class Ticket(BaseModel):
    text: str


class Verdict(BaseModel):
    urgency: int


class Triage(BaseAgent[Ticket, Verdict]):
    key = "triage"
    model = ScriptedModel(lambda request: {"urgency": len(request.messages[-1].content)})

    async def process(self, input, ctx):
        note(f"triage {ctx.run_id}")
        return (await ctx.llm.chat(input.text, output=Verdict)).output


def test_a_run_streams_chunks_and_ends_in_its_result(client):
    run = client.send("echo", "hello there", metadata={"ticket": 7}, user_id=12)
    events = list(run.events())
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert (events[0].type, events[0].attempt) == ("started", 1)
    assert text_of(events) == run.result() == "you said hello there"
    final = events[-1]
    assert (final.agent, final.user_id, final.metadata) == ("echo", "12", {"ticket": 7})
    assert final.usage.output_tokens == 4
    assert abs(final.time - datetime.now(UTC)) < timedelta(minutes=5)


def test_tool_calls_and_results_are_events(client):
    run = client.send("calculator", calls(("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})))
    assert run.result() == "3 | 7"
    events = list(run.events())
    asked = {event.call_id: event.arguments for event in of_type(events, "tool_call")}
    assert {event.result: asked[event.call_id] for event in of_type(events, "tool_result")} == {
        3: {"a": 1, "b": 2},
        7: {"a": 3, "b": 4},
    }


def test_sending_the_agent_itself_types_the_result(client):
    assert client.send(Triage, Ticket(text="fire")).result() == Verdict(urgency=4)
    assert client.send("triage", {"text": "fire"}).result() == {"urgency": 4}


def test_the_worker_checks_the_input_and_names_the_field(client):
    with pytest.raises(RunFailed, match=r"input\.text: Field required") as raised:
        client.send("triage", {"txt": "fire"}).result()
    assert raised.value.error.code == "invalid_request"


def test_the_same_id_and_body_is_the_same_run(served, client):
    runs = [client.send("triage", {"text": "a"}, id="once", traceparent=f"trace-{n}") for n in range(3)]
    assert [run.result() for run in runs] == [{"urgency": 1}] * 3
    with pytest.raises(Refused) as raised:
        client.send("triage", {"text": "other"}, id="once")
    assert raised.value.code == "id_conflict"
    assert client.get("once").result() == {"urgency": 1}
    assert served.notes("triage once") == ["triage once"]


def test_a_late_subscriber_replays_and_then_follows(served, client):
    run = client.send("stalling", "late")
    chunk = first(run, "chunk")
    resumed = client.get(run.id).events(after=chunk.seq)
    served.open("late")
    assert [(event.type, getattr(event, "text", None)) for event in resumed] == [
        ("chunk", "two"),
        ("completed", None),
    ]


def test_a_timeout_while_waiting_leaves_the_run_going(served, client):
    run = client.send("stalling", "patient")
    with pytest.raises(TimeoutError, match=run.id):
        run.result(timeout=0.05)
    served.open("patient")
    assert run.result() == "one two"


def test_an_unknown_run_is_not_found(client):
    with pytest.raises(Refused, match="no run 'nothing'"):
        client.get("nothing", wait_seconds=0)


async def test_the_async_client_has_the_same_methods(served):
    async with AsyncClient(served.url, namespace=served.namespace) as client:
        run = await client.send("echo", "hi")
        assert text_of([event async for event in run.events()]) == await run.result() == "you said hi"
    public = {name for name in dir(AsyncClient) if not name.startswith("_")}
    assert public - set(dir(served.client)) == {"close"}


def test_events_reach_every_documented_way_out(served):
    channels = [served.key(name) for name in ("run:raw", "conversation:raw-chat", "results")]
    pubsub = served.redis.pubsub()
    pubsub.subscribe(*channels)
    assert [pubsub.get_message(timeout=10)["type"] for _ in channels] == ["subscribe"] * 3
    served.push({"id": "raw", "agent": "echo", "input": "hi", "conversation_id": "raw-chat"})
    heard = {channel: [] for channel in channels}
    while not heard[channels[2]]:
        message = pubsub.get_message(timeout=10)
        heard[message["channel"].decode()].append(message["data"])
    log = served.redis.xrange(served.key("events:raw"))
    assert [entry_id for entry_id, _ in log] == [b"%d-0" % seq for seq in range(1, len(log) + 1)]
    assert heard[channels[0]] == heard[channels[1]] == [fields[b"event"] for _, fields in log]
    assert json.loads(heard[channels[2]][0])["output"] == "you said hi"
    assert {b"event": heard[channels[2]][0]} in [
        fields for _, fields in served.redis.xrange(served.key("results"))
    ]


def test_two_workers_share_the_load(deploy):
    deployment = deploy(concurrency=5)
    deployment.workers(2)
    deployment.push(*({"id": n, "agent": "stalling", "input": "shared"} for n in range(10)))
    deployment.wait_for_note("at shared", count=10)
    assert [worker.running for worker in deployment.client.status().workers] == [5, 5]
    deployment.open("shared")
    assert {deployment.client.get(n).result() for n in range(10)} == {"one two"}


def test_logs_carry_the_run_id_and_no_prompt(served, client):
    run = client.send("echo", "a private matter")
    run.result()
    worker = served.processes[0]
    until(lambda: run.id in [line["run_id"] for line in worker.logged("run completed")])
    assert "private" not in worker.output


def test_a_service_that_only_enqueues_loads_neither_openai_nor_celery(served):
    program = (
        "import sys; from runlane import Client; print(Client().send('echo', 'hi').result());"
        "print({'openai', 'celery', 'kombu', 'aiohttp'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], env=served.environment(), capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("you said hi\nset()\n", "")
