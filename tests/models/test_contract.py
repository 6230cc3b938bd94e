"""What every client does with a server that works."""

import asyncio
import json
from base64 import b64encode

import pytest
from pydantic import BaseModel, Field

from runlane.testing.scripted import Reply, call
from runlane_agents.models.base import Image, ModelOptions, ModelRequest, ModelUnavailable
from runlane_schemas.messages import Message, ToolCall, Usage
from tests.models.conftest import PROTOCOLS
from tests.models.helpers import WEATHER, answer, ask, user
from tests.models.mocks.server import HANG, Raw, nodes

TOOL_TURN = Reply("Checking", "Let me think", [call("weather", city_name="Tromsø", unit=None), call("clock")])


class Place(BaseModel):
    city_name: str


class Simple(BaseModel):
    place: Place = Field(description="Where")
    note: str | None


class Loose(BaseModel):
    score: int = Field(3, ge=1)
    tags: dict[str, str]


def sent(server):
    return json.dumps(server.bodies[-1], ensure_ascii=False)


def values_of(server, key):
    return [node[key] for node in nodes(server.bodies[-1]) if key in node]


async def test_text_reasoning_and_usage(server):
    usage = Usage(input_tokens=30, output_tokens=12, cached_tokens=20, reasoning_tokens=5)
    server.will(Reply("Snø ☃\u2028in\nOslo", "Let me think", usage=usage))
    reply = await answer(server.client, ask("Weather?", system="Be brief."))
    assert (reply.text, reply.thoughts) == ("Snø ☃\u2028in\nOslo", "Let me think")
    assert (reply.finish.reason, reply.finish.usage, reply.calls) == ("stop", usage, [])
    assert "Be brief." in sent(server) and "Weather?" in sent(server)


@pytest.mark.parametrize("reason", ["length", "refusal"])
async def test_an_answer_cut_short_or_refused_says_so(server, reason):
    server.will(Reply("I was about", finish_reason=reason))
    reply = await answer(server.client)
    assert (reply.text, reply.finish.reason) == ("I was about", reason)


async def test_a_tool_turn_goes_back_with_its_signed_reasoning(server):
    server.will(TOOL_TURN)
    reply = await answer(server.client, ask(tools=[WEATHER]))
    assert reply.calls == [("weather", {"city_name": "Tromsø", "unit": None}), ("clock", {})]
    assert len({each.id for each in reply.finish.tool_calls} - {""}) == 2
    assert WEATHER.parameters in list(nodes(server.bodies[-1]))
    follow_up = ModelRequest([user("Weather?"), *reply.as_history()], tools=[WEATHER])
    await answer(server.client, follow_up)
    assert server.protocol.signature in sent(server)
    assert all(word in sent(server) for word in ("Checking", "sunny", "city_name", "unit"))
    await answer(server.connect("another-model"), follow_up)
    assert server.protocol.signature not in sent(server)


async def test_a_history_that_every_provider_wrote_is_valid_for_each(start):
    servers = [await start(name) for name in PROTOCOLS]
    history = [user("Weather?")]
    for server in servers * 2:  # Twice, as each mock uses the same call ids on every turn.
        server.will(TOOL_TURN)
        history += (await answer(server.client, ModelRequest(history, tools=[WEATHER]))).as_history()
        assert sent(server).count("sunny") == sum(message.role == "tool" for message in history) - 2


async def test_an_untidy_history_is_accepted_and_sent_the_same_way_each_time(server):
    odd = [ToolCall(id="x" * 90, name="no such tool!"), ToolCall(id="a", name=""), ToolCall(id="a", name="b")]
    history = [
        Message(role="assistant", content="Welcome"),
        *(user("one"), user("two"), Message(role="assistant", content=" "), user("")),
        Message(role="assistant", tool_calls=odd),
        *(Message(role="tool", call_id=each.id, name=each.name, is_error=True) for each in odd),
        *(
            user("three"),
            Message(role="assistant", content="four"),
            Message(role="assistant", content="five"),
        ),
    ]
    for _ in range(2):
        assert (await answer(server.client, ModelRequest(history))).text == "Fine"
    assert server.bodies[0] == server.bodies[1]
    assert all(word in sent(server) for word in ("Welcome", "one", "two", "three", "four", "five"))


async def test_broken_arguments_do_not_poison_later_requests(server):
    server.will(Reply(tool_calls=[ToolCall(name="weather", malformed='{"city": "Osl')]))
    if server.name == "gemini":  # It withholds the call, so there is only another try.
        with pytest.raises(ModelUnavailable, match="MALFORMED_FUNCTION_CALL"):
            await answer(server.client)
        return
    reply = await answer(server.client)
    assert (reply.calls, reply.finish.tool_calls[0].malformed) == ([("weather", {})], '{"city": "Osl')
    await answer(server.client, ModelRequest([user("Weather?"), *reply.as_history()]))
    assert "Osl" not in sent(server)


async def test_an_image_is_sent_and_other_files_are_not(server):
    image = Image("image/png", b"\x89PNG image")
    await answer(server.client, ModelRequest([user("What?", files=["doc", "pic"])], images={"pic": image}))
    assert sent(server).count(b64encode(image.data).decode()) == sent(server).count("image/png") == 1


async def test_only_options_that_were_set_are_sent(server):
    await answer(server.client)
    assert not any(name in sent(server) for name in ("temperature", "top", "tools", "effort", "null"))
    await answer(
        server.client, ask(options=ModelOptions(temperature=0, max_tokens=77, reasoning_effort="low"))
    )
    assert values_of(server, "temperature") == [0]
    assert values_of(server, server.protocol.limit_name) == [77]
    assert '"low"' in sent(server).lower()


async def test_extra_fields_reach_the_body(server):
    await answer(server.client, ask(options=ModelOptions(extra={"service_tier": "auto"})))
    assert server.bodies[-1]["service_tier"] == "auto"


async def test_a_schema_is_enforced_where_the_provider_can(server):
    await answer(server.client, ask(output_schema=Simple.model_json_schema()))
    assert values_of(server, "additionalProperties") == [False, False]
    assert values_of(server, "required") == [["place", "note"], ["city_name"]]


@pytest.mark.parametrize("output", [Simple, Loose])
@pytest.mark.parametrize("tools", [[], [WEATHER]], ids=["alone", "with tools"])
async def test_no_schema_gets_a_request_refused(server, output, tools):
    await answer(server.client, ask(output_schema=output.model_json_schema(), tools=tools))
    assert len(server.bodies) == 1


async def test_work_on_a_tool_call_counts_as_progress(server):
    server.will(Raw([*server.protocol.stream(Reply(tool_calls=[call("weather", city="Oslo")]))[:-1], HANG]))
    stream = server.client.stream(ask())
    assert await anext(stream) == ""
    await stream.aclose()


async def test_one_connection_serves_calls_in_turn(server):
    for _ in range(3):
        await answer(server.client)
    assert len(server.peers) == 1


async def test_connections_are_not_capped(server):
    server.protocol.check = lambda body: None  # Slow, and beside the point here.
    release = asyncio.Event()
    server.will(*[Raw([release, *server.protocol.stream(Reply("Hi"))])] * 110)
    calls = asyncio.gather(*(answer(server.client) for _ in range(110)))
    async with server.arrived:
        await server.arrived.wait_for(lambda: len(server.bodies) == 110)
    release.set()
    assert {reply.text for reply in await calls} == {"Hi"}


async def test_closing_the_stream_closes_the_connection(server, no_garbage_collection):
    server.will(Raw([*server.protocol.stream(Reply("Half an answer"))[:-1], HANG]))
    stream = server.client.stream(ask())
    await anext(stream)
    await server.hung.wait()
    await stream.aclose()
    await asyncio.wait_for(server.disconnected.wait(), 10)


async def test_cancelling_the_task_closes_the_connection(server, no_garbage_collection):
    server.will(Raw([HANG]))
    task = asyncio.create_task(answer(server.client))
    await server.hung.wait()
    task.cancel()
    await asyncio.wait_for(server.disconnected.wait(), 10)
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_a_client_works_after_close_and_on_another_loop(server):
    async def once():
        try:
            return (await answer(server.client)).text
        finally:
            await server.client.close()

    assert [await once(), await asyncio.to_thread(asyncio.run, once()), await once()] == ["Fine"] * 3


async def test_the_proxy_in_the_environment_is_used(server, start, monkeypatch):
    proxy = await start(server.name)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.http.port}")
    await answer(server.connect())
    assert (len(proxy.bodies), len(server.bodies)) == (1, 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    await answer(server.connect())
    assert (len(proxy.bodies), len(server.bodies)) == (1, 1)
