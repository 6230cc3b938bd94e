"""Cancelling, timeouts, back-off, and starting a failed run again."""

import asyncio
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from runlane import Agent, BaseAgent, FinalError, Refused, RunCancelled, RunFailed, TransientError, tool
from runlane.testing import ScriptedModel, call, serve_model
from tests.support.models import ECHO, OBEY, calls, first, of_type, text_of
from tests.support.probes import gate, note, until

TOMORROW = datetime.now(UTC) + timedelta(days=1)


@tool(approval=True)
async def refund() -> str:
    note("refunded")
    return "refunded"


echo = Agent("echo", model=ECHO)
careful = Agent("careful", model=OBEY, tools=[refund])


class Waiter(BaseAgent):
    key = "waiter"
    model = ECHO

    async def process(self, input, ctx):
        try:
            return await ctx.step(gate, input)
        finally:
            note(f"left {input}")


class Family(BaseAgent[int]):
    key = "family"
    model = ECHO

    async def process(self, depth, ctx):
        if not depth:
            return await ctx.run(Waiter, "grandchild")
        return await asyncio.gather(ctx.run(Family, depth - 1), ctx.run(Family, depth - 1))


async def flaky(name: str, failures: int) -> int:
    if (tries := note(f"try {name}")) <= failures:
        raise TransientError("not yet")
    return tries


class Flaky(BaseAgent[dict]):
    key = "flaky"
    model = ECHO
    retries = 2

    async def process(self, input, ctx):
        await ctx.step(note, f"before {ctx.run_id}")
        if input.get("final"):
            raise FinalError("never")
        if input.get("outside"):
            return await flaky(ctx.run_id, input["failures"])
        return await ctx.step(flaky, ctx.run_id, input["failures"])


class BackingOff(Flaky):
    key = "backing-off"
    retries = 100


async def pay(ctx) -> str:
    note(f"pay {ctx.user_id} {ctx.idempotency_key}")
    return "paid"


def _paying(request):
    note(f"model {request.messages[0].content} {len(request.messages)}")
    return call("pay") if request.messages[-1].role == "user" else "it is paid"


async def deliver(ctx) -> str:
    if note(f"deliver {ctx.user_id} {ctx.idempotency_key}") == 1:
        raise ConnectionError("the courier is away")
    return "delivered"


class Order(BaseAgent):
    key = "order"
    model = ScriptedModel(_paying)
    tools = [pay]
    memory = False

    async def process(self, input, ctx):
        reply = await ctx.llm.chat(input)
        await ctx.step(deliver, ctx)
        return reply.output


typed = Agent(
    "typed",
    output=int,
    output_retries=0,
    model=ScriptedModel(lambda _: "junk" if note("typed") == 1 else {"result": 4}),
)


@pytest.mark.parametrize("state", ["not_before", "lane", "running", "approval", "retry"])
def test_cancel_works_in_every_state(served, client, state):
    ahead = client.send("waiter", f"ahead-{state}", conversation_id=state)
    agent, input, options = {
        "not_before": ("echo", "", {"not_before": TOMORROW}),
        "lane": ("echo", "", {"conversation_id": state}),
        "running": ("waiter", "running", {}),
        "approval": ("careful", calls("refund"), {}),
        "retry": ("backing-off", {"failures": 100}, {}),
    }[state]
    run = client.send(agent, input, **options)
    served.wait_for_note("at running") if state == "running" else first(run, "waiting", reason=state)
    assert (run.cancel(), run.cancel(), ahead.cancel()) == (True, False, True)
    with pytest.raises(RunCancelled):
        run.result()
    assert len(of_type(run.events(), "cancelled")) == 1
    assert client.approvals() == served.notes("refunded") == []
    if state == "running":
        served.wait_for_note("left running")


def test_cancel_works_on_a_queued_run_and_through_the_inbox(deploy):
    deployment = deploy(concurrency=1)
    queued = deployment.client.send("echo", "")
    assert queued.cancel()
    assert deployment.client.status().queues == []
    deployment.push({"id": "raw", "agent": "waiter", "input": "raw"}, {"op": "cancel", "run_id": "raw"})
    deployment.worker()
    assert deployment.client.get("raw").final().type == "cancelled"
    assert [event.type for event in queued.events()] == ["cancelled"]


def test_cancel_reaches_children_and_theirs(served, client):
    run = client.send("family", 1, conversation_id="family")
    served.wait_for_note("at grandchild", count=2)
    family = client.conversation("family").active_runs()
    run.cancel()
    served.wait_for_note("left grandchild", count=2)
    assert [client.get(each.id).final().type for each in family] == ["cancelled"] * 5


def test_cancel_closes_the_connection_to_the_model(deploy, tmp_path):
    closed = []

    async def endless(request):
        try:
            yield "word "
            await asyncio.Event().wait()
        finally:
            closed.append(True)

    (tmp_path / "remote.py").write_text("from runlane import Agent\nremote = Agent('remote')")
    with serve_model(ScriptedModel(endless)) as url:
        deployment = deploy(model="any")
        deployment.worker(module=str(tmp_path / "remote.py"), env={"OPENAI_BASE_URL": url})
        run = deployment.client.send("remote", "")
        first(run, "chunk")
        run.cancel()
        until(lambda: closed)


@pytest.mark.parametrize("outside", [False, True])
def test_a_passing_fault_is_retried_holding_no_slot(served, client, outside):
    run = client.send("flaky", {"failures": 2, "outside": outside})
    assert run.result() == 3
    assert [event.reason for event in of_type(run.events(), "waiting")] == ["retry", "retry"]
    assert len(served.notes(f"before {run.id}")) == 1


def test_retries_run_out_and_a_final_fault_gets_none(served, client):
    runs = [
        client.send("flaky", input)
        for input in ({"failures": 9}, {"failures": 9, "outside": True}, {"final": True})
    ]
    errors = [(run.final().error.code, run.final().error.retryable) for run in runs]
    assert errors == [("transient_error", True), ("transient_error", True), ("agent_error", False)]
    assert [len(served.notes(f"try {run.id}")) for run in runs] == [3, 3, 0]


def test_back_off_is_jittered(served, client):
    runs = [client.send("backing-off", {"failures": 100}) for _ in range(8)]
    delays = set()
    for run in runs:
        first(run, "waiting")
        due = until(lambda run=run: served.redis.zscore(served.key("timers"), f"wake {run.id}"))
        delays.add(round(due - run.info().steps[-1].began_at.timestamp() * 1000, -2))
        run.cancel()
    assert len(delays) > 1


def test_timeout_counts_running_time_only(served, client):
    waiting = client.send(
        "careful", calls("refund"), timeout=1, not_before=datetime.now(UTC) + timedelta(seconds=1)
    )
    ask = first(waiting, "waiting", reason="approval")
    with pytest.raises(RunFailed, match=r"timeout: the run took more than 1\.1 seconds"):
        client.send("waiter", "too slow", timeout=1.1).result()
    served.wait_for_note("left too slow")
    waiting.approve(ask.call_id, approved=False)
    assert "denied" in waiting.result()


def test_a_run_that_has_not_started_by_expires_at_fails(client):
    run = client.send("echo", "", not_before=TOMORROW, expires_at=datetime.now(UTC))
    assert run.final().error.code == "expired"


@pytest.mark.real_redis
def test_delayed_runs_take_no_worker_memory(deploy):
    deployment = deploy()
    worker = psutil.Process(deployment.worker().pid)

    def delay(count):
        deployment.push(*[{"agent": "echo", "input": "x" * 200, "not_before": TOMORROW.isoformat()}] * count)
        until(lambda: not deployment.client.status().inbox, timeout=100)
        return worker.memory_info().rss

    before = delay(2000)
    assert delay(50_000) - before < 5_000_000
    assert deployment.client.status().timers == 52_000
    deployment.redis.unlink(
        *deployment.redis.scan_iter(deployment.key("[re]*:*"), count=10_000), deployment.key("timers")
    )


def test_retry_reuses_the_good_steps_and_their_idempotency_keys(served, client):
    failed = client.send("order", "retry-me", user_id="retrier", conversation_id="retried", metadata={"n": 1})
    with pytest.raises(RunFailed, match="courier"):
        failed.result()
    again = failed.retry()
    assert again.id == failed.retry().id != failed.id
    assert again.result() == text_of(again.events()) == "it is paid"
    assert (again.final().metadata, again.final().usage.total_tokens) == ({"n": 1}, 0)
    assert served.notes("model retry-me") == ["model retry-me 1", "model retry-me 3"]
    assert len(served.notes("pay retrier")) == 1
    tried, tried_again = served.notes("deliver retrier")
    assert tried == tried_again
    roles = [each.role for each in client.conversation("retried", user_id="retrier").messages()]
    assert roles == ["user", "assistant", "tool", "assistant"]
    with pytest.raises(Refused, match="this one is completed"):
        again.retry()


def test_retry_asks_the_model_again_when_its_answer_was_the_fault(client):
    failed = client.send(typed, "")
    assert failed.final().error.code == "invalid_output"
    assert failed.retry().result() == 4
