"""Waits that a resume could not stand in for: inside a user's function, under a timeout, or beside work."""

import asyncio

import pytest

from runlane import Agent, BaseAgent, Context, tool
from runlane.models import ModelUnavailable, RateLimited
from runlane.testing import ScriptedModel, run_agent
from runlane_agents.threads import MAX_BUSY_THREADS
from tests.support.by_name import ByName
from tests.support.models import ECHO, OBEY, calls, first
from tests.support.probes import gate, note, until

FAULTS = {"outage": ModelUnavailable("down"), "limit": RateLimited("slow down", 0.05)}
echo = Agent("echo", model=ECHO, memory=False)


def _fails_once(request):
    fault = request.messages[-1].content
    return FAULTS[fault] if note(f"call {fault}") == 1 else "a receipt"


FAILS_ONCE = ScriptedModel(_fails_once, name="fails-once")


async def refund(ctx: Context, then: str):
    note(f"refund {ctx.run_id}")
    return await ctx.run(echo, then) if then == "child" else (await ctx.llm.chat(then, model=FAILS_ONCE)).text


@tool(approval=True)
def pay():
    return "paid"


shop = Agent("shop", model=OBEY, tools=[refund])
payer = Agent("payer", model=OBEY, tools=[pay])
office = Agent("office", model=OBEY, tools=[payer])


class Custom(ByName):
    key = "custom"


async def never(ctx):
    await ctx.step(gate, "never")


async def by_wait_for(ctx):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(ctx.run(Custom, "never"), 0.2)


async def by_timeout(ctx):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.2):
            await ctx.run(Custom, "never")


async def by_wait(ctx):
    done, _ = await asyncio.wait([asyncio.create_task(ctx.run(Custom, "never"))], timeout=0.2)
    assert not done


async def polling(ctx):
    child = asyncio.create_task(ctx.run(echo, "x"))
    while not child.done():
        await ctx.step(asyncio.sleep, 0.01)
    return child.result()


async def one_by_one(ctx):
    for number in range(120):
        await ctx.run(echo, str(number))
    return ctx.attempt


async def ticking(ctx):
    async def tick():
        try:
            while True:
                ctx.emit("working")
                await asyncio.sleep(0.01)
        finally:
            note("ticker ended")

    ticker = asyncio.create_task(tick())
    await ctx.run(Custom, "never")
    ticker.cancel()


async def idle(ctx):
    pass


async def within_a_step(ctx):
    async def body():
        return await ctx.run(ctx.metadata.get("child", "custom"), ctx.metadata.get("input", "idle"))

    return await ctx.step(body)


async def asking(ctx):
    await ctx.run(payer, calls("pay"))


async def giving_up(ctx):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(ctx.run(Custom, "asking"), 0.5)  # falls due as the rest is reconsidered
    await ctx.step(gate, "given up")


WORKING = set()


async def counted(ctx):
    WORKING.add(ctx.run_id)
    at_once = len(WORKING)
    await ctx.step(asyncio.sleep, 0.05)
    WORKING.remove(ctx.run_id)
    return at_once


async def fanning(ctx):
    async def body():
        return max(await asyncio.gather(*(ctx.run(Custom, "within_a_step") for _ in range(30))))

    return await ctx.step(body)


async def in_threads(ctx):
    def waits():
        return ctx.block_on(ctx.run(Plain, "x"))

    return await asyncio.gather(*(ctx.step(waits) for _ in range(MAX_BUSY_THREADS + 10)))


Limited = Custom.using(key="limited", concurrency=1)


class Plain(BaseAgent):
    key = "plain"
    model = []

    def process(self, input, ctx):
        try:
            return ctx.block_on(ctx.run(echo, input))
        except Exception:
            note("compensated")
            raise


@pytest.mark.parametrize("then", ["child", *FAULTS])
def test_a_tool_that_has_to_wait_does_not_start_again(served, client, then):
    run = client.send(shop, calls(("refund", {"then": then})))
    assert run.result() in ("you said child", "a receipt")
    assert len(served.notes(f"refund {run.id}")) == 1


@pytest.mark.parametrize("then", ["child", "outage"])
def test_nor_does_it_in_a_unit_test(then, tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE_DIRECTORY", str(tmp_path))
    assert run_agent(shop, calls(("refund", {"then": then})), agents=[echo]).output
    assert (tmp_path / "notes").read_text().count("refund") == 1


@pytest.mark.parametrize("priority", ["normal", "low"])
def test_tools_that_fill_every_slot_lend_them_to_their_children(deploy, priority):
    deployment = deploy(concurrency=2)
    deployment.worker()
    runs = [
        deployment.client.send(shop, calls(("refund", {"then": "child"})), priority=priority)
        for _ in range(8)
    ]
    assert [run.result() for run in runs] == ["you said child"] * 8
    assert len(deployment.notes("refund")) == 8


@pytest.mark.parametrize("how", ["by_wait_for", "by_timeout", "by_wait"])
def test_a_timeout_round_a_child_runs_out(client, how):
    assert client.send(Custom, how).final().type == "completed"


def test_a_child_is_seen_to_end_while_other_steps_work(client):
    assert client.send(Custom, "polling").result() == "you said x"


def test_a_long_run_is_not_replayed_for_every_child(client):
    assert client.send(Custom, "one_by_one").result() < 60


def test_a_task_that_reports_progress_ends_with_its_attempt(served, client):
    run = client.send(Custom, "ticking")
    served.wait_for_note("ticker ended")
    assert run.info().state == "waiting"
    run.cancel()


def test_a_suspension_is_no_exception_to_a_plain_function(served, client):
    assert client.send(Plain, "x").result() == "you said x"
    assert served.notes("compensated") == []


def test_a_childs_approval_is_asked_and_answered_on_the_run_that_was_sent(client):
    run = client.send(office, calls(("payer", {"input": calls("pay")})))
    asked = first(run, "waiting", reason="approval")
    assert asked.name == "pay"
    run.approve(asked.call_id)
    assert run.result() == "paid"


def test_the_command_line_finds_a_childs_approval_too(served, client):
    run = client.send(Custom, "asking")
    first(run, "waiting", reason="approval")
    assert served.cli("approve", run.id).returncode == 0
    assert run.final().type == "completed"


def test_children_that_were_given_up_on_are_cancelled_with_their_approvals(served, client):
    runs = [client.send(Custom, "giving_up") for _ in range(100)]
    served.wait_for_note("at given up", count=len(runs))
    until(lambda: not client.approvals())
    served.open("given up")
    assert {run.final().type for run in runs} == {"completed"}


def test_resting_does_not_count_against_the_runs_timeout(client):
    run = client.send(Custom, "within_a_step", metadata={"input": "asking"}, timeout=1)
    asked = first(run, "waiting", reason="approval")
    with pytest.raises(TimeoutError):
        run.final(1.5)
    run.approve(asked.call_id)
    assert run.final().type == "completed"


def test_lent_slots_let_no_more_runs_work_than_there_are_slots(deploy):
    deployment = deploy(concurrency=2)
    deployment.worker()
    assert deployment.client.send(Custom, "fanning", metadata={"input": "counted"}).result() <= 2


def test_a_parent_lends_its_place_in_its_agents_limit(client):
    assert client.send(Limited, "within_a_step", metadata={"child": "limited"}).final(30).type == "completed"


def test_threads_that_wait_for_children_do_not_keep_them_from_a_thread(client):
    assert set(client.send(Custom, "in_threads").result(60)) == {"you said x"}
