"""A worker against a real model on a server that is not ours: `make test-live`."""

import os
import subprocess
from pathlib import Path

import pytest

from runlane import Agent, RunCancelled
from runlane.local_redis import free_port, is_listening
from tests.support.models import first, of_type, text_of
from tests.support.probes import until

pytestmark = [pytest.mark.live, pytest.mark.timeout(900)]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def find_order(order_id: int) -> str:
    """Look an order up."""
    return "shipped"


chat = Agent("chat", "Answer in one sentence.", options={"max_tokens": 60, "temperature": 0})
clipped = Agent("clipped", options={"max_tokens": 5, "temperature": 0})
rambling = Agent("rambling", options={"max_tokens": 400, "temperature": 0})
equipped = Agent("equipped", tools=[find_order], options={"max_tokens": 30, "temperature": 0})


@pytest.fixture(scope="module")
def model_url():
    port = free_port()
    command = [Path(os.environ["LIVE_SERVER"]).resolve(), "serve", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command) as server:
        try:
            until(lambda: is_listening(port) or server.poll() is not None, timeout=300)
            assert server.poll() is None
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


@pytest.fixture
def client(deploy, model_url):
    deployment = deploy(model=MODEL)
    deployment.worker(env={"OPENAI_BASE_URL": model_url})
    return deployment.client


def test_an_answer_streams_and_is_counted(client):
    run = client.send(chat, "What is the capital of France?")
    assert "Paris" in run.result()
    assert text_of(run.events()) == run.result()
    assert len(of_type(run.events(), "chunk")) > 1
    assert run.final().usage.input_tokens > run.final().usage.output_tokens > 0


def test_a_second_turn_sees_the_first_and_a_job_takes_notes(client):
    told = client.send(chat, "My name is Ada.", conversation_id="c")
    asked = client.send(chat, "What is my name?", conversation_id="c")
    assert "Ada" in asked.result()
    assert asked.final().usage.input_tokens > told.final().usage.total_tokens
    until(lambda: client.conversation("c").summary().through == 4, timeout=600)
    assert client.conversation("c").summary().text


def test_an_answer_that_is_cut_short_says_so(client):
    assert client.send(clipped, "Tell me a long story.").final().finish_reason == "length"


def test_the_server_accepts_our_tools(client):
    """A model this small does not call them."""
    assert client.send(equipped, "Where is order 7?").result()


def test_a_cancel_ends_an_answer_in_mid_stream(client):
    run = client.send(rambling, "Tell me a long story.")
    first(run, "chunk")
    assert run.cancel()
    with pytest.raises(RunCancelled):
        run.result()
