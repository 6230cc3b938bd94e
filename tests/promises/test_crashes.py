"""Promises 1 and 3: a run outlives its worker, and repeats no recorded step."""

import asyncio
import os
import signal
import sys
import time
from asyncio import as_completed

import pytest

from runlane import Agent, BaseAgent, RunFailed
from runlane.testing import ScriptedModel, call
from tests.support.models import ECHO, OBEY, calls, first, of_type, text_of
from tests.support.probes import blocking_gate, gate, note, until


async def charge(ctx) -> str:
    note(f"charge {ctx.idempotency_key}")
    return "charged"


async def ship(ctx) -> str:
    note(f"ship {ctx.idempotency_key}")
    await gate("ship")
    return "shipped"


async def _shopping(request):
    note(f"model {len(request.messages)}")
    if len(request.messages) == 1:
        yield [call("charge"), call("ship")]
    else:
        yield "all "
        await gate("answer")
        yield "done"


shop = Agent("shop", model=ScriptedModel(_shopping), tools=[charge, ship])
echo = Agent("echo", model=ECHO)


async def work(name: str, wait_for: str = "") -> str:
    note(f"work {name}")
    if wait_for:
        await gate(wait_for)
    return name


async def fail(name: str):
    note(f"work {name}")
    raise KeyError(name)


class Concurrent(BaseAgent):
    """Every race here would have another winner on a replay, where all results are ready at once."""

    key = "concurrent"
    model = ECHO

    async def process(self, input, ctx):
        async def branch(name, wait_for=""):
            return await ctx.step(work, name + await ctx.step(work, f"{name}-first", wait_for))

        gathered = await asyncio.gather(
            branch("a", "a"), branch("b"), ctx.step(fail, "c"), return_exceptions=True
        )
        racers = [ctx.step(work, name, name) for name in ("x", "y", "z")]
        finished = [await ctx.step(work, f"after-{await each}") for each in as_completed(racers)]
        try:
            late = await asyncio.wait_for(ctx.step(work, "slow", "never"), 0.2)
        except TimeoutError:
            late = "timed out"
        tasks = [asyncio.create_task(ctx.step(work, name, name)) for name in ("p", "q")]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        winners = [await ctx.step(work, f"after-{task.result()}") for task in done]
        await asyncio.gather(*tasks)
        await ctx.step(work, "last", "last")
        return [gathered[:2], repr(gathered[2]), finished, late, winners]


class Drifting(BaseAgent):
    key = "drifting"
    model = ECHO

    async def process(self, input, ctx):
        await ctx.llm.chat(f"the time is {time.time()}")
        steps = [ctx.step(work, str(ctx.attempt if input == "arguments" else 0))]
        await asyncio.gather(*steps, return_exceptions=True)
        return await ctx.step(work, "end", "drift")


class Poison(BaseAgent):
    key = "poison"
    model = ECHO

    async def process(self, input, ctx):
        await asyncio.sleep(0.05)  # lets neighbours that were claimed with it begin
        os.kill(os.getpid(), signal.SIGKILL)


class Lost(BaseAgent):
    """Kills its worker whenever its child, which keeps making progress, is running there too."""

    key = "lost"
    model = ECHO
    child_is_here = asyncio.Event()

    async def process(self, input, ctx):
        if input == "parent":
            await asyncio.gather(ctx.run(Lost, "child"), ctx.step(self.die))
        await ctx.step(asyncio.sleep, 0, key=f"attempt {ctx.attempt}")
        self.child_is_here.set()
        await asyncio.Event().wait()

    async def die(self):
        await self.child_is_here.wait()
        os.kill(os.getpid(), signal.SIGKILL)


class Waiter(BaseAgent):
    key = "waiter"
    model = ECHO

    async def process(self, input, ctx):
        return await ctx.step(work, ctx.run_id, input)


class Blocker(BaseAgent):
    key = "blocker"
    model = ECHO

    async def process(self, input, ctx):
        note(f"blocker {ctx.attempt}")
        if ctx.attempt == 1:
            blocking_gate("unblock")
        return ctx.attempt


def exits():
    sys.exit(3)


async def exits_on_the_loop():
    sys.exit(3)


async def exits_in_a_task():
    await asyncio.create_task(exits_on_the_loop())


async def cancels_itself():
    raise asyncio.CancelledError


quitter = Agent("quitter", model=OBEY, tools=[exits, exits_on_the_loop, exits_in_a_task, cancels_itself])


@pytest.fixture
def quick(deploy):
    return deploy(lease_seconds=1)


def test_with_default_settings_a_killed_workers_run_resumes_and_repeats_only_what_was_in_flight(deploy):
    deployment = deploy()
    deployment.workers(2)
    run = deployment.client.send("shop", "buy")
    first(run, "tool_result", name="charge")
    deployment.wait_for_note("at ship")
    deployment.holder_of(run).kill()
    deployment.open("ship")
    deployment.open("answer")
    assert run.result() == "all done"
    assert deployment.notes("model") == ["model 1", "model 4"]
    assert len(deployment.notes("charge")) == 1
    shipped, again = deployment.notes("ship")
    assert shipped == again != deployment.notes("charge")[0].replace("charge", "ship")
    events = list(run.events())
    assert [event.attempt for event in of_type(events, "started")] == [1, 2]
    assert len(of_type(events, "tool_call")) == len(of_type(events, "tool_result")) == 2


def test_a_reset_makes_the_subscribers_text_equal_the_result(quick):
    quick.open("ship")
    quick.workers(2)
    run = quick.client.send("shop", "buy", conversation_id="c")
    first(run, "chunk")
    quick.holder_of(run).kill()
    quick.open("answer")
    events = list(run.events())
    assert len(of_type(events, "reset")) == 1
    assert text_of(events) == run.result() == "all done"
    roles = [message.role for message in quick.client.conversation("c").messages()]
    assert roles == ["user", "assistant", "tool", "tool", "assistant"]


def test_gather_as_completed_wait_and_wait_for_replay_as_they_first_ran(quick):
    quick.workers(2)
    run = quick.client.send("concurrent", "")
    for done, gate_name in [("bb-first", "a"), ("z", "z"), ("after-z", "x"), ("after-x", "y"), ("q", "q")]:
        quick.wait_for_note(f"work {done}")
        quick.open(gate_name)
    quick.wait_for_note("work after-q")
    quick.open("p")
    quick.wait_for_note("at last")
    before = quick.notes("work")
    quick.holder_of(run).kill()
    quick.open("last")
    assert run.result() == [
        ["aa-first", "bb-first"],
        "KeyError('c')",
        ["after-z", "after-x", "after-y"],
        "timed out",
        ["after-q"],
    ]
    assert quick.notes("work") == [*before, "work last"]


def test_other_arguments_on_a_replay_fail_the_run_but_another_prompt_does_not(quick):
    worker = quick.worker()
    steady, drifting = (quick.client.send("drifting", each) for each in ("prompt", "arguments"))
    quick.wait_for_note("at drift", count=2)
    worker.kill()
    quick.open("drift")
    quick.worker()
    assert steady.result() == "end"
    with pytest.raises(RunFailed, match=r"replay_mismatch.*'work'.*other arguments"):
        drifting.result()


def test_a_healthy_run_that_lasts_many_leases_runs_once(deploy):
    deployment = deploy(lease_seconds=1)
    deployment.workers(2)
    run = deployment.client.send("waiter", "long")
    began = deployment.redis.time()[0]
    until(lambda: deployment.redis.time()[0] > began + 4)
    deployment.open("long")
    assert [event.type for event in run.events()] == ["started", "completed"]


def test_a_paused_worker_that_wakes_drops_its_runs_and_serves_again(quick):
    quick.open("ship")
    workers = quick.workers(2)
    run = quick.client.send("shop", "buy")
    first(run, "chunk")
    paused = quick.holder_of(run)
    paused.signal(signal.SIGSTOP)
    first(run, "started", attempt=2)
    paused.signal(signal.SIGCONT)
    quick.open("answer")
    until(lambda: paused.logged("run dropped"))
    events = list(run.events())
    assert text_of(events) == "all done"
    assert len(of_type(events, "completed")) == 1
    next(each for each in workers if each is not paused).stop()
    assert quick.client.send("echo", "awake").result() == "you said awake"


def test_a_blocked_loop_is_logged_with_its_stack_and_tolerated(quick):
    quick.workers(2)
    run = quick.client.send("blocker", "")
    worker = quick.holder_of(run)
    assert "in blocking_gate" in until(lambda: worker.logged("the event loop is blocked"))[0]["stack"]
    began = quick.redis.time()[0]
    until(lambda: quick.redis.time()[0] > began + 2)
    quick.open("unblock")
    assert run.result() == 1


def test_a_loop_that_stays_blocked_ends_its_worker_and_the_runs_move(deploy):
    deployment = deploy(blocked_loop_seconds=2)
    deployment.workers(2)
    run = deployment.client.send("blocker", "")
    worker = deployment.holder_of(run)
    assert run.result() == 2
    assert worker.popen.wait(30) == 70


def test_system_exit_in_a_tool_fails_only_that_tool(quick):
    worker = quick.worker()
    run = quick.client.send(
        "quitter", calls("exits", "exits_on_the_loop", "exits_in_a_task", "cancels_itself")
    )
    assert run.result() == "SystemExit: 3 | SystemExit: 3 | SystemExit: 3 | CancelledError: "
    assert worker.is_alive
    assert quick.client.send("echo", "still here").result() == "you said still here"


def test_a_run_that_kills_its_worker_fails_alone(deploy):
    deployment = deploy(lease_seconds=0.6)
    neighbours = [deployment.client.send("waiter", "calm", id=f"neighbour-{n}") for n in range(20)]
    poison = deployment.client.send("poison", "")

    def replace_the_dead():
        if sum(each.is_alive for each in deployment.processes) < 2:
            deployment.spawn("worker", __name__)
        if poison.info().attempts >= 3:  # by now its neighbours have been at crashes too
            deployment.open("calm")
        return all(run.info().final for run in [poison, *neighbours])

    until(replace_the_dead, timeout=100)
    assert (poison.final().error.code, poison.info().attempts) == ("worker_lost", 5)
    assert [run.result() for run in neighbours] == [run.id for run in neighbours]
    assert [letter.run_id for letter in deployment.client.dead_letters()] == [poison.id]


def test_the_child_of_a_lost_run_stays_cancelled(deploy):
    deployment = deploy(lease_seconds=0.5)
    run = deployment.client.send("lost", "parent")

    def replace_the_dead():
        if not any(each.is_alive for each in deployment.processes):
            deployment.spawn("worker", __name__)
        return run.info().final

    until(replace_the_dead, timeout=100)
    assert [each.state for each in deployment.client.runs()] == ["cancelled", "failed"]
