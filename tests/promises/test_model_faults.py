"""What sits above every provider: retries, fallbacks, cool-downs and limits shared by all workers."""

import asyncio
import json
import os
import time

import pytest
from aiohttp import web

from runlane import Agent, BaseAgent, Message, RunFailed
from runlane.models import (
    BaseLLMClient,
    ContextOverflow,
    ModelError,
    ModelUnavailable,
    QuotaExceeded,
    RateLimited,
)
from runlane.testing import Reply, ScriptedModel, serve_model
from runlane.testing.server import serve_app
from runlane_schemas.messages import ToolCall, Usage
from tests.support.models import ECHO, first, of_type, text_of
from tests.support.probes import gate, note, until

FAULTS = {
    "broken": ["half an ", ModelUnavailable("overloaded")],
    "limited": RateLimited("slow down", 0.05),
    "for days": RateLimited("come back next week", 7 * 86400),
    "quota": QuotaExceeded("no credit"),
    "key": ModelError("bad key"),
}


def _faulty(request):
    """The prompt names a fault, how often it happens, and a tag to count by."""
    fault, times, _ = json.loads(prompt := request.messages[-1].content)
    return FAULTS[fault] if note(f"called {prompt}") <= times else "an answer"


class Unfinished(BaseLLMClient):
    async def stream(self, request):
        yield "looks complete"


def _overflowing(request):
    note(f"window {len(request.messages)} {'Notes' in request.system}")
    return (
        ContextOverflow("too long")
        if len(request.messages) > 12 and "Notes so far" not in request.messages[0].content
        else "fits"
    )


def _keeping_signatures(request):
    if request.messages[-1].role == "user" and len(request.messages) == 1:
        return [
            ToolCall(name="pause", provider_data={"p": "signed"}),
            ToolCall(name="pause", malformed="{oops"),
        ]
    asked = request.messages[1].tool_calls
    ids = {each.id for each in asked if each.id}
    return f"{asked[0].provider_data['p']} {len(ids)} {request.messages[3].is_error}"


async def pause():
    await gate("pause")


faulty = Agent("faulty", model=ScriptedModel(_faulty, name="faulty"), retries=1)
backed = Agent(
    "backed", model=[ScriptedModel(_faulty, name="first"), ScriptedModel(lambda _: "the fallback")]
)
unfinished = Agent("unfinished", model=Unfinished("unfinished"), retries=1)
overflowing = Agent("overflowing", model=ScriptedModel(_overflowing))
signing = Agent("signing", model=ScriptedModel(_keeping_signatures), tools=[pause], memory=False)
cut = Agent(
    "cut", model=ScriptedModel(lambda request: Reply("so far", finish_reason=request.messages[-1].content))
)
cut_typed = Agent("cut-typed", model=cut.model, output=int)
USAGE = Usage(input_tokens=900, output_tokens=100, cached_tokens=800, reasoning_tokens=40)
costly = Agent("costly", model=ScriptedModel(lambda _: Reply("ok", usage=USAGE), name="costly"))
paced = Agent(
    "paced",
    model=ScriptedModel(lambda request: str(note(f"paced {request.messages[0].content}")), name="paced"),
)


class Capped(BaseAgent):
    key = "capped"
    model = ECHO
    concurrency = 3

    async def process(self, input, ctx):
        await gate("capped")


def send_fault(client, agent, fault, times):
    prompt = json.dumps([fault, times, agent])
    return client.send(agent, prompt), f"called {prompt}"


def test_a_broken_stream_is_reset_and_tried_again(client):
    run, _ = send_fault(client, "faulty", "broken", 1)
    assert run.result() == text_of(run.events()) == "an answer"
    assert run.info().steps[0].failed_tries == 1


def test_a_stream_with_no_finish_is_never_an_answer(client):
    run = client.send("unfinished", "")
    assert (run.final().error.code, run.final().error.retryable) == ("model_unavailable", True)
    assert (text_of(run.events()), len(of_type(run.events(), "reset"))) == ("", 2)


@pytest.mark.parametrize(
    ("fault", "code"), [("quota", "quota_exceeded"), ("key", "model_error"), ("for days", "rate_limited")]
)
def test_what_no_retry_fixes_fails_at_once(served, client, fault, code):
    run, called = send_fault(client, "faulty", fault, 9)
    assert (run.final().error.code, run.final().error.retryable) == (code, fault == "for days")
    assert len(served.notes(called)) == 1


def test_a_429_holds_no_slot_and_costs_no_try(client):
    run, _ = send_fault(client, "faulty", "limited", 4)
    assert run.result() == "an answer"
    assert {event.reason for event in of_type(run.events(), "waiting")} == {"rate_limit"}
    assert run.info().steps[0].failed_tries == 0


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fallback_answers_at_once(served, client, fault):
    until(lambda: not served.redis.exists(served.key("cooling")))
    run, _ = send_fault(client, "backed", fault, 9)
    assert run.result() == text_of(run.events()) == "the fallback"
    assert of_type(run.events(), "waiting") == []


def test_context_overflow_gets_a_smaller_window_and_one_more_try(served, client):
    for chat, length in (("long", 20), ("longer", 60)):
        client.conversation(chat).add(
            [Message(role="user", content=f"message {n:02}") for n in range(length)]
        )
    assert client.send("overflowing", "hi", conversation_id="long").result() == "fits"
    assert served.notes("window")[:3] == ["window 21 False", "window 1 False", "window 11 True"]
    with pytest.raises(RunFailed, match="context_overflow"):
        client.send("overflowing", "hi", conversation_id="longer").result()


@pytest.mark.parametrize(("reason", "code"), [("length", "output_truncated"), ("refusal", "model_refused")])
def test_a_cut_or_refused_answer_is_visible_as_such(client, reason, code):
    assert client.send("cut", reason).final().finish_reason == reason
    assert client.send("cut-typed", reason).final().error.code == code


def test_usage_has_one_shape_for_steps_and_runs(client):
    run = client.send("costly", "")
    assert run.final().usage == run.info().steps[0].usage == USAGE


def test_provider_data_survives_the_journal_and_the_history_and_broken_arguments_poison_nothing(deploy):
    deployment = deploy()
    worker = deployment.worker()
    run = deployment.client.send("signing", "go", conversation_id="c")
    deployment.wait_for_note("at pause")
    worker.stop()
    deployment.open("pause")
    deployment.worker()
    assert (
        run.result()
        == deployment.client.send("signing", "more", conversation_id="c").result()
        == "signed 2 True"
    )


def test_an_agents_concurrency_holds_across_workers(deploy):
    deployment = deploy(concurrency=2)
    deployment.workers(3)
    runs = [deployment.client.send("capped", "") for _ in range(8)]
    deployment.wait_for_note("at capped", count=3)
    assert deployment.client.send("costly", "").result() == "ok"
    assert [run.info().state for run in runs] == ["running"] * 3 + ["queued"] * 5
    deployment.open("capped")
    assert [run.result() for run in runs] == [None] * 8


def test_low_work_yields_to_normal_work_under_a_limit(deploy):
    deployment = deploy(limits=json.dumps({"paced": {"requests_per_minute": 300}}))
    deployment.worker()
    low = [deployment.client.send("paced", "low", priority="low") for _ in range(30)]
    first(low[-1], "waiting", reason="rate_limit")
    for run in [deployment.client.send("paced", "normal") for _ in range(4)]:
        run.result()
    assert len(deployment.notes("paced low")) < 20


def test_a_token_limit_counts_what_was_really_used(deploy):
    deployment = deploy(limits=json.dumps({"costly": {"tokens_per_minute": 100}}))
    deployment.worker()
    deployment.client.send("costly", "").result()
    assert first(deployment.client.send("costly", ""), "waiting").reason == "rate_limit"
    until(lambda: deployment.client.status().workers[0].running == 0)


def remote_workers(deployment, tmp_path, url, count, **options):
    (tmp_path / "remote.py").write_text(f"from runlane import Agent\nremote = Agent('remote', **{options})")
    deployment.module = str(tmp_path / "remote.py")
    return deployment.workers(count, env={"OPENAI_BASE_URL": url}, model="remote")


def test_a_stream_of_only_comments_hits_the_idle_timeout(deploy, tmp_path):
    async def comments(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        while True:
            await response.write(b": still here\n\n")
            await asyncio.sleep(0.02)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", comments)
    with serve_app(app) as url:
        remote_workers(deployment := deploy(), tmp_path, f"{url}/v1", 1, idle_seconds=0.3, retries=0)
        with pytest.raises(RunFailed, match=r"model_unavailable: remote sent nothing for 0\.3 seconds"):
            deployment.client.send("remote", "").result()


@pytest.mark.real_redis
@pytest.mark.parametrize("is_configured", [True, False])
def test_four_workers_share_a_server_that_allows_fifty_requests_a_second(deploy, tmp_path, is_configured):
    runs, allowed, refused = int(os.environ.get("RATE_LIMIT_RUNS", 200)), [], []

    def rationed(request):
        if len(allowed) >= 50 and time.monotonic() - allowed[-50] < 1:
            refused.append(request)
            return RateLimited("too many requests")
        allowed.append(time.monotonic())
        return "ok"

    limits = {"remote": {"requests_per_minute": 3000}} if is_configured else {}
    with serve_model(ScriptedModel(rationed)) as url:
        remote_workers(deployment := deploy(limits=json.dumps(limits)), tmp_path, url, 4)
        assert (
            deployment.client.send_many("remote", [""] * runs, group="g", priority="normal").results()
            == ["ok"] * runs
        )
    print(f"{len(refused)} of {len(refused) + len(allowed)} got a 429, in {allowed[-1] - allowed[0]:.1f} s")
    assert len(allowed) == runs
    assert is_configured or refused
