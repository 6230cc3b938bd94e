"""What a try that failed leaves behind for the next try, the next turn, and the next run with its id."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from runlane import Agent, Context, Message, Refused, tool
from runlane.models import ModelError
from runlane.testing import ScriptedModel, call
from tests.support.by_name import ByName
from tests.support.models import ECHO, OBEY, calls, first
from tests.support.probes import blocking_gate, gate, note, until


async def mail(text: str):
    note(f"mail {text}")


async def fail_once(name):
    if note(f"try {name}") == 1:
        raise ValueError("not this time")


async def same(value):
    return value


def mails(served, run):
    """Those sent by the conversation's jobs, once they have all ended."""
    until(lambda: not served.client.conversation(run.info().conversation_id).active_runs())
    return served.notes(f"mail {run.info().conversation_id}")


class Scripted(ByName):
    key = "scripted"


async def shipping(ctx):
    def tell(status):
        ctx.memory.set("status", status)
        ctx.defer(mail, f"shipping {status}")

    try:
        await ctx.step(fail_once, "shipping")
    except ValueError:
        tell("failed")
        raise
    tell("shipped")


async def changing(ctx):
    is_fixed = note("changing") > 1  # stands for a change of code between a run and its retry
    ctx.memory.set("status", "shipped")
    ctx.defer(mail, "changing shipped")
    await ctx.step(same, await ctx.step(same, is_fixed))
    assert is_fixed


async def nesting(ctx):
    async def inner():
        ctx.memory.set("status", await ctx.memory.get("outer"))
        ctx.defer(mail, "nesting shipped")

    ctx.memory.set("outer", "shipped")
    await ctx.step(inner)
    ctx.memory.set("outer", None)
    await ctx.step(fail_once, "nesting")


async def charging(ctx):
    async def charge():
        note(f"charge {ctx.idempotency_key}")

    await ctx.step(charge)
    await ctx.step(fail_once, "charging")


async def delegating(ctx):
    await ctx.run(Scripted, "charging")


async def reminding(ctx):
    await ctx.store.put("secret", ctx.user_id)
    ctx.defer(Scripted, "reading", not_before=datetime.now(UTC) + timedelta(seconds=2.5))


async def reading(ctx):
    note(f"{ctx.user_id} read {await ctx.store.get('secret')}")


@tool(retries=1)
async def book(ctx: Context):
    ctx.defer(mail, f"booking {note('book')}")
    await fail_once("book")


@tool(retries=1, timeout_seconds=0.3)
async def hang_once(ctx: Context):
    async def fetch():
        await asyncio.sleep(60 if note("fetch") == 1 else 0)
        return "fetched"

    return await ctx.step(fetch)


@tool(retries=1)
async def leave_running(ctx: Context):
    async def bill():
        note("bill")
        await gate("billed")

    async def stumble():
        if note("stumble") == 1:
            raise ValueError("not this time")

    await asyncio.gather(ctx.step(bill), stumble())


@tool(retries=1, timeout_seconds=0.3)
def overrun(ctx: Context):
    if (number := note("overrun")) == 1:
        blocking_gate("overrun")
    ctx.memory.set(f"try {number}", True)
    note(f"overran {number}")


@tool(background=True)
async def export():
    await fail_once("export")
    return "exported"


async def hold():
    await gate("held")


async def storing(ctx):
    await ctx.store.put("kept", "a value")
    await ctx.step(fail_once, "storing")
    await ctx.step(gate, "stored")
    return await ctx.store.get("kept")


def _filtering(request):
    last = request.messages[-1]
    if any("banned" in each.content for each in request.messages):
        return ModelError("content_filter", "model_refused")
    return call("search") if last.content == "search" else "fine"


def search():
    return "banned words"


def _breaks_after_the_tool(request):
    if request.messages[-1].role == "user":
        return call("search")
    asked = next(each.content for each in reversed(request.messages) if each.role == "user")
    return ModelError("broken") if "fine" not in asked and note(f"answer {asked}") == 1 else "done"


booker = Agent(
    "booker", model=OBEY, tools=[book, hang_once, leave_running, overrun, hold, export], memory=False
)
filtered = Agent("filtered", model=ScriptedModel(_filtering), tools=[search], history_tokens=200)
breaking = Agent("breaking", model=ScriptedModel(_breaks_after_the_tool), tools=[search], memory=False)
reader = Agent("reader", model=ECHO, accepts_files=True, memory=False)


@pytest.mark.parametrize("name", ["shipping", "changing", "nesting"])
def test_a_retry_commits_the_effects_of_the_path_that_it_took(served, client, name):
    run = client.send(Scripted, name, conversation_id=name)
    assert run.final().type == "failed"
    run.retry().result()
    assert client.conversation(name).state() == {"status": "shipped"}
    assert mails(served, run) == [f"mail {name} shipped"]


def test_only_a_tools_last_try_has_effects(served, client):
    run = client.send(booker, calls("book"), conversation_id="booking")
    run.result()
    assert mails(served, run) == ["mail booking 2"]


def test_a_step_that_a_tools_timeout_cut_off_is_done_by_the_next_try(client):
    assert client.send(booker, calls("hang_once")).result() == "fetched"


def test_a_step_that_a_failed_try_left_running_is_not_started_again(served, client):
    run = client.send(booker, calls("leave_running"))
    served.wait_for_note("stumble", count=2)
    served.open("billed")
    assert (run.result(), served.notes("bill")) == ("Done.", ["bill"])


def test_a_thread_that_outlives_its_try_has_no_effects(served, client):
    run = client.send(booker, calls("overrun", "hold"), conversation_id="overrun")
    served.wait_for_note("overran 2")
    served.open("overrun")
    served.wait_for_note("overran 1")
    served.open("held")
    run.result()
    assert client.conversation("overrun").state() == {"try 2": True}


def test_the_store_lasts_as_long_as_a_retry_does(deploy):
    deployment = deploy(retention_seconds=2)
    deployment.worker()
    failed = deployment.client.send(Scripted, "storing")
    failed.final()
    retry = failed.retry()
    until(lambda: not deployment.redis.exists(deployment.key(f"run:{failed.id}")))
    deployment.open("stored")
    assert retry.result() == "a value"
    assert not [key for key in deployment.leaked_keys() if key.startswith("stored")]


def test_a_retry_that_gets_nowhere_leaves_the_failed_turns_history(deploy):
    deployment = deploy()
    worker = deployment.worker()
    failed = deployment.client.send(breaking, "nowhere", conversation_id="c")
    failed.final()
    worker.stop()
    failed.retry().cancel()
    assert [each.role for each in deployment.client.conversation("c").messages()] == TURN[:3]


def test_a_retried_background_tool_reaches_the_history(client):
    run = client.send(booker, calls("export"), conversation_id="export")
    run.result()
    job = client.get(first(run, "tool_result").result["run_id"])
    assert job.final().type == "failed"
    assert job.retry().result(10) == "exported"
    assert len([each for each in client.conversation("export").messages() if each.role == "system"]) == 2


def test_a_child_has_the_same_idempotency_keys_in_a_retry(served, client):
    run = client.send(Scripted, "delegating")
    assert run.final().type == "failed"
    run.retry().result()
    before, after = served.notes("charge")
    assert before == after


TURN = ["user", "assistant", "tool", "assistant"]


def test_a_retried_turn_takes_the_place_of_the_failed_one(client):
    run = client.send(breaking, "once", conversation_id="once")
    assert run.final().type == "failed"
    run.retry().result()
    assert [each.role for each in client.conversation("once").messages()] == TURN


def test_a_turn_that_is_retried_later_is_marked_as_a_retry(client):
    run = client.send(breaking, "later", conversation_id="later")
    client.send(breaking, "fine", conversation_id="later").result()
    run.retry().result()
    roles = [each.role for each in client.conversation("later").messages()]
    assert roles == [*TURN[:3], *TURN, "system", *TURN]


@pytest.mark.parametrize("text", ["banned", "search"])
def test_what_the_provider_refuses_does_not_spoil_later_turns(client, text):
    assert client.send(filtered, text, conversation_id=text).final().error.code == "model_refused"
    assert client.send(filtered, "hello", conversation_id=text).result() == "fine"
    made = [each.name for each in client.conversation(text).messages() if each.role == "tool"]
    assert made == (["search"] if text == "search" else [])


def test_the_notes_get_past_what_the_provider_refuses(client):
    client.conversation("notes").add([Message(role="user", content="banned " * 200)])
    assert client.send(filtered, "hello", conversation_id="notes").result() == "fine"


def test_an_id_that_comes_again_shares_nothing_with_its_expired_run(deploy):
    deployment = deploy(retention_seconds=1)
    deployment.worker()
    deployment.client.send(Scripted, "reminding", id="again", user_id="u1").result()
    until(lambda: not deployment.redis.exists(deployment.key("run:again")))
    deployment.client.send(Scripted, "reminding", id="again", user_id="u2").result()
    until(lambda: len(deployment.notes()) == 2)
    assert deployment.notes() == ["u1 read u1", "u2 read u2"]


def test_a_file_lasts_until_its_last_conversation_is_forgotten(client):
    def read(conversation_id):
        return client.send(reader, "x", files=[file.id], conversation_id=conversation_id).result()

    file = client.upload(b"x", "a.txt")
    assert read("one") == read("two")
    client.forget(conversation_id="one")
    assert "a.txt" in read("two")
    client.forget(conversation_id="two")
    with pytest.raises(Refused, match="no file"):
        read("three")
