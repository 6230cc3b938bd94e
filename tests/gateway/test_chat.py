"""The OpenAI-compatible endpoint, through the official SDK."""

import json
import socket
from base64 import b64encode

import openai
import pytest

from runlane.gateway.chat_text import OneWayText
from runlane.gateway.errors import GatewayError
from tests.gateway.helpers import AGENTS, TOKEN, start_gateway
from tests.support.probes import until


def sdk_for(gateway, key="unused"):
    return openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=key)


@pytest.fixture(scope="module")
def sdk(served):
    return sdk_for(served.gateway)


def user(content):
    return {"role": "user", "content": content}


def ask(sdk, model, content, *earlier, **options):
    return sdk.chat.completions.create(model=model, messages=[*earlier, user(content)], **options)


def texts(stream):
    return (each.choices[0].delta.content for each in stream if each.choices[0].delta.content)


@pytest.fixture(params=["whole", "streamed"])
def answer(request, sdk):
    if request.param == "whole":
        return lambda *arguments, **options: ask(sdk, *arguments, **options).choices[0].message.content
    return lambda *arguments, **options: "".join(texts(ask(sdk, *arguments, stream=True, **options)))


def test_agents_are_models_and_the_token_is_the_key(locked):
    sdk = sdk_for(locked, TOKEN)
    assert {"echo", "triage"} <= {model.id for model in sdk.models.list()}
    assert sdk.models.retrieve("echo").id == "echo"
    with pytest.raises(openai.AuthenticationError):
        sdk_for(locked, "wrong").models.list()


def test_a_completion_has_usage_and_a_finish_reason(sdk, client):
    completion = ask(sdk, "echo", "hi", temperature=0.2, user="ann", metadata={"a": "b"})
    assert (completion.choices[0].finish_reason, completion.usage.total_tokens) == ("stop", 4)
    run = client.get(completion.id.removeprefix("chatcmpl-")).info()
    assert (run.user_id, run.metadata, run.conversation_id) == ("ann", {"a": "b"}, None)
    options = {"model": "curt", "messages": [user("hi")], "stream_options": {"include_usage": True}}
    *_, last, spent = sdk.chat.completions.create(stream=True, **options)
    assert (last.choices[0].finish_reason, spent.choices, spent.usage.completion_tokens) == ("length", [], 2)
    with sdk.chat.completions.stream(model="echo", messages=[user("hi")]) as stream:
        assert stream.get_final_completion().choices[0].message.content == "you said hi"


def test_earlier_messages_are_history(answer):
    earlier = [{"role": "system", "content": "Be brief."}, user("A"), {"role": "assistant", "content": "B"}]
    recited = answer("reciting", [{"type": "text", "text": "C"}], *earlier, user="Ann Smith")
    assert recited == "user: [Note] Be brief.\nuser: A\nassistant: B\nuser: C"


def test_the_history_is_dropped_but_deferred_jobs_run(served, sdk, client):
    completion = ask(sdk, "deferring", "job", user("earlier"))
    conversation = client.get(completion.id.removeprefix("chatcmpl-")).info().conversation_id
    served.open("job")
    served.wait_for_note("followed up job")
    until(lambda: not client.conversation(conversation).active_runs())
    assert [
        each for each in client.runs() if each.conversation_id == conversation and each.task == "memory"
    ] == []
    # Its timer is brought forward, and only if it has one.
    served.redis.zadd(served.key("timers"), {f"conversation {conversation}": 0}, xx=True)
    until(lambda: not client.conversation(conversation).messages())


def test_images_become_files(sdk):
    def image(url):
        return [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": url}}]

    inline = image(f"data:image/png;base64,{b64encode(b'pixels').decode()}")
    assert ask(sdk, "reciting", inline).choices[0].message.content == "user: See\npixels"
    assert ask(sdk, "reciting", "And?", user(inline)).choices[0].message.content.endswith("And?\npixels")
    for model, content in [
        ("echo", inline),
        ("reciting", image("a.png")),
        ("reciting", image("data:image/png;base64,é")),
    ]:
        with pytest.raises(openai.BadRequestError):
            ask(sdk, model, content)


@pytest.mark.parametrize("media_type", ["image/jpg", "image/JPEG", "image/png;name=a.png"])
def test_an_image_reaches_the_model_however_its_type_is_spelt(sdk, media_type):
    url = f"data:{media_type};base64,{b64encode(b'pixels').decode()}"
    content = [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": url}}]
    assert ask(sdk, "reciting", content).choices[0].message.content == "user: See\npixels"


def test_an_image_part_without_its_url_is_refused(sdk):
    with pytest.raises(openai.BadRequestError, match="image_url"):
        ask(sdk, "reciting", [{"type": "image_url", "url": "data:image/png;base64,AAAA"}])


def test_an_earlier_refusal_stays_in_the_history(sdk):
    refusal = {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}
    recited = ask(sdk, "reciting", "B", user("A"), refusal).choices[0].message.content
    assert recited == "user: A\nassistant: No.\nuser: B"


def test_an_agent_that_streams_nothing_still_answers(answer):
    assert json.loads(answer("triage", '{"text": "fire"}'))["text"] == "fire"
    with pytest.raises(openai.BadRequestError, match="takes JSON"):
        answer("triage", "fire")


def test_a_remark_before_a_tool_call_is_no_part_of_the_answer(answer):
    assert answer("looking", "short") == "It is on its way."
    assert answer("filing", "Which files?") == "There are none."  # its only tools come with `accepts_files`


def test_a_long_answer_after_a_tool_call_streams(served, sdk):
    pieces = texts(ask(sdk, "looking", "long", stream=True))
    early = next(pieces)
    served.open("long")
    assert early + "".join(pieces) == "word " * 100 + "end"


def test_a_failure_is_an_error_and_the_sdk_does_not_run_it_again(served, answer, request):
    with pytest.raises(openai.APIError, match="no luck") as raised:
        answer("flaky", request.node.name)
    assert raised.value.code == "agent_error"
    assert len(served.notes(f"flaky {request.node.name}")) == 1


def test_mistakes_are_refused_before_any_run(sdk):
    with pytest.raises(openai.NotFoundError, match="did you mean 'echo'"):
        ask(sdk, "ecko", "hi", stream=True)
    for options in ({"messages": []}, {"messages": [{"role": "assistant", "content": ""}]}, {"n": 2}):
        with pytest.raises(openai.BadRequestError):
            sdk.chat.completions.create(**{"model": "echo", "messages": [user("hi")], **options})


@pytest.mark.parametrize("stream", [False, True])
def test_a_caller_who_leaves_cancels_the_run(served, client, stream):
    name = f"leaves-{stream}"
    body = json.dumps({"model": "stalling", "messages": [user(name)], "stream": stream, "user": name})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", served.gateway.port)) as connection:
        connection.sendall((head + body).encode())
        served.wait_for_note(f"at {name}")
    (run,) = [each for each in client.runs() if each.user_id == name]
    assert client.get(run.id).final(30).type == "cancelled"


def test_a_killed_worker_never_makes_text_repeat_or_a_wrong_answer_succeed(deploy):
    deployment = deploy(lease_seconds=1)
    doomed = deployment.spawn("worker", AGENTS)
    sdk = sdk_for(start_gateway(deployment))
    doomed.wait_until_ready()
    same, changed = (texts(ask(sdk, "restarting", name, stream=True)) for name in ("same", "changed"))
    for pieces in (same, changed):
        text = ""
        while text != "one two ":
            text += next(pieces)
    doomed.kill()
    deployment.spawn("worker", AGENTS)
    assert list(same) == ["three"]
    with pytest.raises(openai.APIError) as raised:
        next(changed)
    assert raised.value.code == "answer_changed"


@pytest.mark.parametrize(
    ("sent", "result", "rest"),
    [("ab", "abc", "c"), (" ab\n", "ab", ""), ("ab", "a", None), ("ab", "", None), ("", "x", "x")],
)
def test_only_a_result_that_continues_the_text_sent_is_a_success(client, sent, result, rest):
    text = OneWayText(next(each for each in client.agents() if each.key == "echo"))
    assert text.chunk("step", sent) == sent
    if rest is None:
        with pytest.raises(GatewayError):
            text.rest_of(result)
    else:
        assert text.rest_of(result) == rest
