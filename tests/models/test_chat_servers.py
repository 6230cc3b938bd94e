"""Forms that OpenAI-compatible servers have been seen to use."""

import json
from email.utils import formatdate

import pytest

from runlane_agents.models.base import (
    ContextOverflow,
    ModelError,
    ModelOptions,
    ModelRequest,
    ModelUnavailable,
    QuotaExceeded,
    RateLimited,
)
from runlane_schemas.messages import Message, ToolCall, Usage
from tests.models.helpers import WEATHER, answer, ask, user
from tests.models.mocks.openai import DONE, chunk
from tests.models.mocks.server import HANG, Raw, json_response, sse

HI, STOP = chunk({"content": "Hi"}), chunk({}, "stop")
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}


@pytest.fixture
async def server(start):
    return await start("chat")


async def read(server, *pieces):
    server.will(Raw(pieces))
    return await answer(server.client)


def usage(tokens):
    return {"prompt_tokens": 9, "completion_tokens": tokens, "prompt_tokens_details": None}


def piece(name=None, arguments=None, **fields):
    return chunk({"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]})


@pytest.mark.parametrize(
    "odd",
    [
        {"choices": []},
        {"choices": None},
        {},
        {"choices": [{}]},
        {"choices": [{"delta": None}], "error": None},
        {"choices": [{"delta": {"content": None, "tool_calls": None}, "finish_reason": ""}]},
        {"choices": [{"index": 1, "delta": {"content": "a second answer"}}]},
    ],
    ids=json.dumps,
)
async def test_chunks_that_hold_nothing(server, odd):
    assert (await read(server, sse(odd), HI, sse(odd), STOP, sse(odd), DONE)).text == "Hi"


@pytest.mark.parametrize(
    "pieces",
    [
        [HI, STOP, chunk(choices=[], usage=usage(2))],
        [HI, chunk({}, "stop", usage=usage(2))],
        [chunk({"content": "Hi"}, usage=usage(1)), chunk({}, "stop", usage=usage(2)), chunk(usage=None)],
    ],
    ids=["on an extra chunk", "on the last", "on many"],
)
async def test_usage_wherever_it_comes(server, pieces):
    assert (await read(server, *pieces, DONE)).finish.usage == Usage(input_tokens=9, output_tokens=2)


async def test_no_usage_no_done_and_no_last_blank_line(server):
    reply = await read(server, chunk({"content": "Hi"}, "stop").rstrip())
    assert (reply.text, reply.finish.usage) == ("Hi", Usage())


async def test_done_without_a_finish_reason_is_a_fault(server):
    with pytest.raises(ModelUnavailable, match="ended before"):
        await read(server, HI, DONE)


async def test_a_body_left_open_after_done_does_not_hold_the_answer(server):
    assert (await read(server, HI, STOP, DONE, HANG)).text == "Hi"
    await server.disconnected.wait()


async def test_the_chunks_of_one_read_are_one_delta(server):
    assert (await read(server, HI * 3 + STOP + DONE)).deltas[:-1] == ["HiHiHi"]


async def test_comments_and_empty_chunks_are_not_progress(server):
    idle = [b": keep-alive\n\n", chunk({"content": ""}), b"event: ping\ndata: 1\n\n"] * 3
    assert (await read(server, *idle, HI, STOP)).deltas[:-1] == ["Hi"]


async def test_half_a_character_is_replaced(server):
    reply = await read(server, HI.replace(b"Hi", rb"a\ud83d"), HI.replace(b"Hi", b"b\xf0\x9f"), STOP)
    assert reply.text == "a?b\ufffd"


async def test_a_refusal_field_is_a_refusal(server):
    reply = await read(server, chunk({"refusal": "I can't"}), STOP)
    assert (reply.text, reply.finish.reason) == ("I can't", "refusal")


ERRORS = {
    "error key": (Raw([HI, sse({"error": {"message": "Oops"}})]), ModelUnavailable),
    "error text": (Raw([sse({"error": "Oops"})]), ModelUnavailable),
    "error with a status": (Raw([sse({"error": {"message": "Oops", "code": 429}})]), RateLimited),
    "object error": (Raw([sse({"object": "error", "message": "Oops", "code": 400})]), ModelError),
    "error field": (
        Raw([b'error: {"code": 400, "message": "Oops: context size exceeded"}\n\n']),
        ContextOverflow,
    ),
    "error event": (Raw([b"event: error\ndata: Oops\n\n"]), ModelUnavailable),
    "array in a stream": (Raw([sse([{"error": {"message": "Oops", "code": 400}}])]), ModelError),
    "array": (json_response(429, [{"error": {"message": "Oops"}}]), RateLimited),
    "JSON under 200": (
        json_response(200, {"error": {"message": "Oops", "code": "insufficient_quota"}}),
        QuotaExceeded,
    ),
    "detail": (json_response(422, {"detail": "Oops"}), ModelError),
    "finish reason": (
        Raw([sse({"choices": [{"finish_reason": "error", "error": {"message": "Oops"}}]})]),
        ModelUnavailable,
    ),
    "over a minute's tokens": (
        json_response(429, {"error": {"message": "Request too large. Oops"}}),
        ContextOverflow,
    ),
    "redirect": (Raw([b"Oops"], 307, {"Location": "/elsewhere"}), ModelError),
}


@pytest.mark.parametrize("form", ERRORS)
async def test_errors_in_every_form(server, form):
    reply, kind = ERRORS[form]
    server.will(reply)
    with pytest.raises(kind, match="Oops") as caught:
        await answer(server.client)
    assert type(caught.value) is kind


async def test_a_filtered_prompt_is_a_refusal(server):
    server.will(server.protocol.error(400, "The prompt was filtered.", "content_filter"))
    with pytest.raises(ModelError) as caught:
        await answer(server.client)
    assert caught.value.code == "model_refused"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry_After_Ms": "250", "Retry_After": "1"}, 0.25),
        ({"Retry_After": formatdate(0, usegmt=True)}, 0),
        *(({"Retry_After": value}, None) for value in ("soon", "-1", "nan", "inf")),
        ({}, None),
    ],
)
async def test_retry_after_in_every_form(server, headers, seconds):
    server.will(json_response(429, {}, **headers))
    with pytest.raises(RateLimited) as caught:
        await answer(server.client)
    assert caught.value.retry_after_seconds == seconds


TWO_CALLS = {
    "interleaved": [
        piece("f", '{"a"', index=0, id="1"),
        piece("f", '{"a"', index=1, id="2"),
        piece(None, ":1}", index=0),
        piece(None, ":2}", index=1),
    ],
    "no index": [piece("f", '{"a"', id="1"), piece(None, ":1}"), piece("f", '{"a":2}', id="2")],
    "no index, interleaved": [
        piece("f", '{"a"', id="1"),
        piece("f", '{"a":2}', id="2"),
        piece(None, ":1}", id="1"),
    ],
    "all index 0": [
        piece("f", '{"a":1}', index=0, id="1"),
        piece("f", '{"a"', index=0, id="2"),
        piece(None, ":2}", index=0),
    ],
    "empty ids": [
        piece("f", '{"a":1}', index=0, id=""),
        piece("f", '{"a"', index=0, id=""),
        piece("", ":2}", index=0, id=""),
    ],
    "name on every piece": [
        piece("f", '{"a"', index=0),
        piece("f", ":1}", index=0),
        piece("f", '{"a":2}', index=1),
    ],
    "one id for both": [piece("f", '{"a":1}', index=0, id="1"), piece("f", '{"a":2}', index=1, id="1")],
    "objects": [piece("f", {"a": 1}), piece("f", {"a": 2})],
}


@pytest.mark.parametrize("form", TWO_CALLS)
async def test_tool_calls_in_every_form_beside_finish_reason_stop(server, form):
    reply = await read(server, *TWO_CALLS[form], STOP)
    assert reply.calls == [("f", {"a": 1}), ("f", {"a": 2})]
    assert len({each.id for each in reply.finish.tool_calls} - {""}) == 2


@pytest.mark.parametrize(
    ("arguments", "malformed"),
    [("", None), (None, None), ("null", None), ({}, None), ("[1]", "[1]"), ('{"a": NaN}', '{"a": NaN}')],
)
async def test_arguments_that_hold_no_fields(server, arguments, malformed):
    (asked,) = (await read(server, piece("f", arguments, index=0), STOP)).finish.tool_calls
    assert (asked.arguments, asked.malformed) == ({}, malformed)


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_reasoning_and_a_signature_go_back_as_they_came(server, field):
    extra = {"google": {"thought_signature": "signed"}}
    reply = await read(
        server, chunk({field: "Hm"}) * 2, piece("f", "{}", id="f:0", extra_content=extra), STOP
    )
    await answer(server.client, ModelRequest([user("Go"), *reply.as_history()]))
    said = server.bodies[-1]["messages"][1]
    assert reply.thoughts == said[field] == "HmHm"
    assert (said["tool_calls"][0]["id"], said["tool_calls"][0]["extra_content"]) == ("f:0", extra)


FOREIGN_TURN = [
    user("Go"),
    Message(role="assistant", tool_calls=[ToolCall(id="1", name="f")]),
    Message(role="tool", call_id="1"),
]
REFUSALS = {
    "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.": lambda b: (
        "max_tokens" not in b and b["max_completion_tokens"] == 5
    ),
    "Unrecognized request argument supplied: stream_options": lambda b: "stream_options" not in b,
    "This response_format type is unavailable now": lambda b: "response_format" not in b,
    "The `reasoning_content` in the thinking mode must be passed back": lambda b: (
        b["messages"][1].get("reasoning_content") == ""
    ),
}
FULL_REQUEST = ModelRequest(FOREIGN_TURN, output_schema=SCHEMA, options=ModelOptions(max_tokens=5))


@pytest.mark.parametrize("refusal", REFUSALS)
async def test_what_a_server_refuses_is_learnt_once(server, refusal):
    server.will(server.protocol.error(400, refusal))
    await answer(server.client, FULL_REQUEST)
    await answer(server.client, FULL_REQUEST)
    assert [REFUSALS[refusal](body) for body in server.bodies] == [False, True, True]


async def test_nothing_is_learnt_from_a_change_that_did_not_help(server):
    server.will(*[server.protocol.error(400, "bad model in {'stream_options': ...}")] * 2)
    with pytest.raises(ModelError, match="bad model"):
        await answer(server.client)
    await answer(server.client)
    assert ["stream_options" in body for body in server.bodies] == [True, False, True]


async def test_one_refused_schema_does_not_turn_schemas_off(server):
    server.will(server.protocol.error(400, "Invalid schema for response_format 'output'"))
    await answer(server.client, FULL_REQUEST)
    await answer(server.client, FULL_REQUEST)
    assert ["response_format" in body for body in server.bodies] == [True, False, True]


async def test_no_grammar_stands_in_the_way_of_tools(server):
    await answer(server.client, ask(output_schema=SCHEMA, tools=[WEATHER]))
    assert "response_format" not in server.bodies[-1]
