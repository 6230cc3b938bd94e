"""The scripted model, called directly and through its HTTP server."""

import asyncio
import threading
from contextlib import AsyncExitStack

import openai
import pytest
from pydantic import BaseModel

from runlane.testing.scripted import MAX_REQUESTS_KEPT, Reply, ScriptedModel, call
from runlane.testing.server import serve_model
from runlane_agents.models.base import (
    ContextOverflow,
    Image,
    ModelError,
    ModelOptions,
    ModelRequest,
    ModelUnavailable,
    QuotaExceeded,
    RateLimited,
)
from runlane_agents.models.openai_chat import OpenAIChatClient
from runlane_schemas.errors import UsageError
from runlane_schemas.messages import Usage
from tests.models.helpers import WEATHER, answer, ask, user


class Verdict(BaseModel):
    urgent: bool


@pytest.fixture(params=["direct", "served"])
async def reach(request):
    """Gives the model itself, or a real client that talks to it over HTTP."""
    async with AsyncExitStack() as stack:

        def reach(model):
            if request.param == "direct":
                return model
            client = OpenAIChatClient("any", base_url=stack.enter_context(serve_model(model)))
            stack.push_async_callback(client.close)
            return client

        yield reach


async def test_text_streams_word_by_word_and_joins_exactly():
    reply = await answer(ScriptedModel(["  One two\n\nthree "]), ask("a b", system="c"))
    assert reply.deltas[:-1] == ["  One", " two", "\n\nthree", " "]
    assert reply.finish.usage == Usage(input_tokens=3, output_tokens=3)


async def test_each_kind_of_reply(reach):
    usage = Usage(input_tokens=9, output_tokens=7, cached_tokens=2, reasoning_tokens=3)
    full = Reply(text="Cut", reasoning="Let me see", finish_reason="length", usage=usage)
    calls = [call("weather", city="Oslo"), call("greet", name="Ada", tool="x")]
    client = reach(ScriptedModel([Verdict(urgent=True), {"a": 1}, calls, full]))
    assert (await answer(client)).text == '{"urgent":true}'
    assert (await answer(client)).text == '{"a":1}'
    asked = await answer(client)
    assert asked.calls == [("weather", {"city": "Oslo"}), ("greet", {"name": "Ada", "tool": "x"})]
    assert [each.id for each in asked.finish.tool_calls] == ["call_1", "call_2"]
    cut = await answer(client)
    assert (cut.text, cut.thoughts, cut.finish.reason, cut.finish.usage) == (
        "Cut",
        "Let me see",
        "length",
        usage,
    )
    with pytest.raises(ModelError, match=r"called again after its last reply \(of 4\)"):
        await answer(client)


async def test_a_function_may_be_plain_or_async(reach):
    async def shout(request):
        return request.messages[-1].content.upper()

    assert (await answer(reach(ScriptedModel(shout)), ask("hi"))).text == "HI"
    assert (await answer(reach(ScriptedModel(lambda r: r.system)), ask(system="Be brief"))).text == "Be brief"


@pytest.mark.parametrize("before", [[], ["Half an"]], ids=["at once", "mid-stream"])
@pytest.mark.parametrize("kind", [RateLimited, ModelUnavailable, QuotaExceeded, ContextOverflow, ModelError])
async def test_an_error_keeps_its_class(reach, kind, before):
    seen = ""
    with pytest.raises(kind, match="as scripted") as caught:
        async for delta in reach(ScriptedModel([[*before, kind("as scripted")]])).stream(ask()):
            seen += delta
    assert type(caught.value) is kind
    assert seen == "".join(before)


async def test_a_rate_limit_keeps_its_delay(reach):
    with pytest.raises(RateLimited) as caught:
        await answer(reach(ScriptedModel([RateLimited("slow down", 0.25)])))
    assert caught.value.retry_after_seconds == 0.25


async def test_closing_a_stream_stops_a_stalled_script(reach):
    stopped = threading.Event()

    async def stall(request):
        try:
            yield "Wait"
            await asyncio.Event().wait()
        finally:
            stopped.set()

    stream = reach(ScriptedModel(stall)).stream(ask())
    assert await anext(stream) == "Wait"
    await stream.aclose()
    assert await asyncio.to_thread(stopped.wait, 10)


async def test_the_script_sees_the_request_as_it_was_sent(reach):
    model = ScriptedModel([call("weather", city="Oslo"), "Sunny", "{}"])
    client, image = reach(model), Image("image/png", b"\x89PNG")
    options = ModelOptions(temperature=0, max_tokens=5, stop=["END"])
    messages = [user("Here?", files=["f"]), *(await answer(client)).as_history()]
    await answer(client, ModelRequest(messages, "Be brief", [WEATHER], None, options, {"f": image}))
    seen = model.requests[-1]
    assert (seen.system, list(seen.tools), seen.options) == ("Be brief", [WEATHER], options)
    assert seen.images_of(seen.messages[0]) == [image]
    apart = {"time", "files"}
    assert [m.model_dump(exclude=apart) for m in seen.messages] == [
        m.model_dump(exclude=apart) for m in messages
    ]
    await answer(client, ask(output_schema=Verdict.model_json_schema()))
    assert model.requests[-1].output_schema["required"] == ["urgent"]


async def test_only_the_latest_requests_are_kept():
    model = ScriptedModel(lambda request: "ok")
    for number in range(MAX_REQUESTS_KEPT + 1):
        await answer(model, ask(str(number)))
    assert len(model.requests) == MAX_REQUESTS_KEPT
    assert model.requests[0].messages[0].content == "1"


async def test_a_mistaken_script_says_what_to_write():
    with pytest.raises(UsageError, match="list of replies"):
        ScriptedModel("Hello")
    with pytest.raises(UsageError, match="NoneType"):
        await answer(ScriptedModel(lambda request: None))


def test_the_stock_sdk_can_use_the_server():
    model = ScriptedModel([["Looking", call("weather", city="Oslo")], "It is sunny"])
    request = {"model": "any", "messages": [{"role": "user", "content": "Weather?"}]}
    with serve_model(model) as url, openai.OpenAI(base_url=url, api_key="none") as sdk:
        choice = sdk.chat.completions.create(**request).choices[0]
        assert (choice.message.content, choice.finish_reason) == ("Looking", "tool_calls")
        assert choice.message.tool_calls[0].function.arguments == '{"city":"Oslo"}'
        with sdk.chat.completions.stream(**request) as stream:
            assert stream.get_final_completion().choices[0].message.content == "It is sunny"
        with pytest.raises(openai.BadRequestError, match="malformed request"):
            sdk.chat.completions.create(model="any", messages=[{"content": "no role"}])
