"""Bad messages are refused and kept; good ones come through exactly."""

import json
from typing import Any

import pytest

from runlane import Agent, BaseAgent, Refused
from runlane_schemas.requests import MAX_REQUEST_BYTES
from tests.support.models import ECHO
from tests.support.probes import until

echo = Agent("echo", model=ECHO)


class Mirror(BaseAgent[Any, Any]):
    key = "mirror"
    model = ECHO

    async def process(self, input, ctx):
        ctx.emit(input)
        return await ctx.step(lambda: input)


class Unwritable(BaseAgent):
    key = "unwritable"
    model = ECHO

    async def process(self, input, ctx):
        if input == "error":
            raise ValueError("\ud800")
        if input == "step":
            return await ctx.step(lambda: "\ud800")
        return {"surrogate": "\ud800", "object": object()}[input]


class UnwritableChunks(BaseAgent):
    key = "unwritable-chunks"
    model = ECHO

    async def process(self, input, ctx):
        yield "\ud800"


def letter_for(client, raw):
    return next((each for each in client.dead_letters() if client.dead_letter(each.id)[1] == raw), None)


JUNK = {
    b"\xff\xfe\x00junk": "not valid JSON",
    b"": "not valid JSON",
    b"[1, 2]": "a JSON object",
    b"null": "a JSON object",
    b'{"agent": "echo", "input": NaN}': "not valid JSON",
    b'{"agent": "echo", "input": 1e999}': "too large",
    b'{"agent": "echo", "input": "\\ud800"}': "not valid JSON",
    b'{"agent": "echo", "input": "", "id": "has space"}': "id:",
    b'{"agent": "echo", "input": "", "id": "~derived"}': "id:",
    b'{"agent": "echo", "input": "", "kind": "job", "task": "os system"}': "unknown field 'kind'",
    b'{"op": "cancle", "run_id": "x"}': "did you mean 'cancel'",
    b'{"op": ["cancel"]}': "op:",
    b'{"op": "cancel", "run_id": "nobody"}': "no such run",
    b'{"op": "approve", "run_id": "nobody", "call_id": "c", "approved": "yes"}': "approved:",
    b'{"op": "forget"}': "exactly one",
    b'{"body": "!!", "properties": {}, "headers": {}, "content-type": "x"}': "Celery envelope",
    b'{"body": 5, "properties": 5}': "Celery envelope",
    b"[" * 100_000: "nests deeper",
}


@pytest.mark.parametrize("raw", JUNK, ids=lambda raw: repr(raw[:40]))
def test_junk_becomes_a_dead_letter_and_the_next_message_runs(served, client, raw):
    served.push(raw, {"id": f"after-{abs(hash(raw))}", "agent": "echo", "input": "next"})
    assert client.get(f"after-{abs(hash(raw))}").result() == "you said next"
    assert JUNK[raw] in letter_for(client, raw).message


@pytest.mark.parametrize(
    ("name", "rest", "reason"),
    [
        (
            "typo",
            '"input": "", "converstion_id": "c"}',
            "unknown field 'converstion_id'; did you mean 'conversation_id'?",
        ),
        ("missing", '"metadata": {"n": 1}}', "input: Field required"),
        (
            "naive",
            '"input": "", "not_before": "2030-01-01T00:00:00"}',
            "not_before: Input should have timezone info",
        ),
        ("deep", '"input": ' + "[" * 70 + "]" * 70 + "}", "nests deeper than 64 levels"),
        ("deeper", '"input": ' + "[" * 5000 + "]" * 5000 + "}", "nests deeper than 64 levels"),
        pytest.param(
            "large",
            '"input": "' + "x" * MAX_REQUEST_BYTES + '"}',
            "the limit is 4,194,304",
            marks=pytest.mark.real_redis,
        ),
        ("cut", '"input": "half', "not valid JSON"),
    ],
    ids=lambda value: value[:10],
)
def test_an_invalid_request_with_an_id_gets_a_failed_event(served, client, name, rest, reason):
    raw = f'{{"id": "{name}", "agent": "echo", {rest}'.encode()
    served.push(raw)
    (event,) = client.get(name).events()
    assert (event.type, event.agent, event.error.code) == ("failed", "echo", "invalid_request")
    assert reason in event.error.message
    assert event.metadata == ({"n": 1} if name == "missing" else {})
    assert letter_for(client, raw).run_id == name


def test_the_client_refuses_at_once(client):
    for input, options, reason in [
        ("", {"conversation": "c"}, "did you mean 'conversation_id'"),
        (object(), {}, "cannot be written as JSON"),
        ("\ud800", {}, "cannot be written as JSON"),
        (float("nan"), {}, "not valid JSON"),
        ("x" * MAX_REQUEST_BYTES, {}, "the limit is"),
        ("", {"timeout": -1}, "timeout:"),
        ("", {"op": "forget"}, "unknown field"),
    ]:
        with pytest.raises(Refused, match=reason):
            client.send("echo", input, **options)


def test_bad_turns_never_stop_a_lane_or_touch_the_first_run_with_their_id(served, client):
    turn = {"agent": "echo", "input": "good", "conversation_id": "lane"}
    served.push(
        turn | {"id": "first"},
        turn | {"id": "first", "input": "conflict"},
        turn | {"id": "first", "junk": 1},
        turn | {"id": "wrong-input", "input": 5},
        turn | {"id": "unknown", "agent": "nobody"},
        turn | {"id": "last"},
    )
    assert client.get("last").result() == client.get("first").result() == "you said good"
    assert client.get("unknown").final().error.code == "unknown_agent"
    assert [each.content for each in client.conversation("lane").messages()] == ["good", "you said good"] * 2
    codes = [each.code for each in client.dead_letters() if each.conversation_id == "lane"]
    assert sorted(codes) == ["id_conflict", "invalid_request", "invalid_request", "unknown_agent"]


def test_a_dead_letter_can_be_corrected_and_requeued(served, client):
    raw = b'{"id": "fixable", "agent": "echo", "inptu": "hi"}'
    served.push(raw)
    letter = until(lambda: letter_for(client, raw))
    with pytest.raises(Refused, match="inptu"):
        client.requeue(letter.id)
    assert client.get(client.requeue(letter.id, raw.replace(b"inptu", b"input"))).result() == "you said hi"
    assert letter_for(client, raw) is None


def test_valid_payloads_come_through_exactly(served, client):
    payload = {
        "big": [2**200, -(2**63) - 1, 12345678901234567, 0.1, 1e-300, -0.0],
        "empty": [[], {}, "", None, [[]]],
        "text": '\x00\x1f"\\/\u2028é😀\U0010ffff%s{x}',
        "": {"type": "completed", "time": "x", "refused": True, "error": 1},
    }
    request = {
        "id": "exact",
        "agent": "mirror",
        "input": payload,
        "metadata": payload,
        "conversation_id": 2**70,
    }
    served.push(b"\xef\xbb\xbf" + json.dumps(request, indent=1).replace("\n", "\r\n").encode() + b"\r\n")
    _, progress, final = client.get("exact").events()
    assert json.dumps([progress.data, final.output, final.metadata]) == json.dumps([payload] * 3)
    assert [json.loads(each.content) for each in client.conversation(2**70).messages()] == [payload] * 2


@pytest.mark.parametrize("what", ["error", "step", "surrogate", "object", "chunks"])
def test_what_json_cannot_carry_fails_only_its_own_run(client, what):
    run = client.send("unwritable-chunks" if what == "chunks" else "unwritable", what)
    neighbour = client.send("echo", "fine")
    assert run.final(timeout=30).type == "failed"
    assert neighbour.result() == "you said fine"
