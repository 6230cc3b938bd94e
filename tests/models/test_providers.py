"""What is particular to the Responses, Anthropic and Gemini protocols."""

import anthropic
import pytest

from runlane.testing.scripted import Reply, call
from runlane_agents.models.base import ModelError, ModelOptions, ModelRequest, ModelUnavailable, RateLimited
from tests.models.helpers import answer, ask, user
from tests.models.mocks.server import KEY, Raw, sse

TOOL_TURN = Reply("Checking", "Let me think", [call("weather", city="Oslo")])


async def second_request(server, reply):
    server.will(reply)
    history = (await answer(server.client)).as_history()
    await answer(server.client, ModelRequest([user("Go"), *history]))
    return server.bodies[-1]


async def test_responses_gets_its_items_back_in_order_with_their_phase(start):
    items = (await second_request(await start("responses"), TOOL_TURN))["input"][1:]
    kinds = [item.get("type") or item["phase"] for item in items]
    assert kinds == ["reasoning", "commentary", "function_call", "function_call_output"]


@pytest.mark.parametrize(
    ("code", "kind"), [("rate_limit_exceeded", RateLimited), ("invalid_image", ModelError)]
)
async def test_a_failed_response_is_sorted_by_its_code(start, code, kind):
    server = await start("responses")
    server.will(
        Raw([sse({"type": "response.failed", "response": {"error": {"code": code, "message": "No"}}})])
    )
    with pytest.raises(kind, match="No"):
        await answer(server.client)


async def test_a_completed_response_may_be_a_refusal(start):
    server = await start("responses")
    server.will(
        Raw([event.replace(b"output_text", b"refusal") for event in server.protocol.stream(Reply("No"))])
    )
    reply = await answer(server.client)
    assert (reply.text, reply.finish.reason) == ("No", "refusal")


async def test_responses_does_not_ignore_stop_sequences(start):
    server = await start("responses")
    with pytest.raises(ModelError, match="openai-chat:m"):
        await answer(server.client, ask(options=ModelOptions(stop=["END"])))


async def test_extra_is_merged_into_objects_that_the_client_wrote(start):
    server = await start("responses")
    options = ModelOptions(reasoning_effort="low", extra={"reasoning": {"summary": "auto"}})
    await answer(server.client, ask(options=options))
    assert server.bodies[-1]["reasoning"] == {"effort": "low", "summary": "auto"}


async def test_anthropic_gets_back_the_blocks_that_its_own_sdk_would_send(start):
    server = await start("anthropic")
    ours = (await second_request(server, TOOL_TURN))["messages"][1]["content"]
    server.will(TOOL_TURN)
    async with (
        anthropic.AsyncAnthropic(base_url=server.url, api_key=KEY) as sdk,
        sdk.messages.stream(model="m", max_tokens=9, messages=server.bodies[0]["messages"]) as stream,
    ):
        theirs = (await stream.get_final_message()).content
    assert ours == [block.model_dump(exclude_none=True) for block in theirs]


async def test_anthropic_gets_no_thinking_from_past_turns(start):
    server = await start("anthropic")
    server.will(TOOL_TURN)
    turn = [user("Go"), *(await answer(server.client)).as_history()]
    await answer(server.client, ModelRequest(turn * 2))
    assert [m["content"][0]["type"] for m in server.bodies[-1]["messages"][1::3]] == ["text", "thinking"]


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("anthropic", "Invalid `signature` in `thinking` block"),
        ("responses", "The encrypted content could not be verified."),
    ],
)
async def test_reasoning_that_is_no_longer_valid_is_left_out(start, name, refusal):
    server = await start(name)
    server.will(TOOL_TURN, server.protocol.error(400, refusal))
    request = ModelRequest([user("Go"), *(await answer(server.client)).as_history()])
    assert [(await answer(server.client, request)).text for _ in range(2)] == ["Fine"] * 2
    assert [server.protocol.signature in repr(body) for body in server.bodies[1:]] == [True, False, True]


async def test_an_answer_that_anthropic_disowns_is_tried_again(start):
    server = await start("anthropic")
    events = server.protocol.stream(Reply("{"))
    server.will(Raw([event.replace(b"end_turn", b"schema_enforcement_failed") for event in events]))
    with pytest.raises(ModelUnavailable, match="schema_enforcement_failed"):
        await answer(server.client)


async def test_a_prompt_that_gemini_blocks_is_a_refusal(start):
    server = await start("gemini")
    server.will(Raw([sse({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}})]))
    assert (await answer(server.client)).finish.reason == "refusal"
