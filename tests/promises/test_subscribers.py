"""Promise 2: every subscriber gets every event, once and in order."""

import asyncio
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest

from runlane import Agent, AsyncClient, BaseAgent
from runlane.local_redis import LocalRedis
from runlane.testing import ScriptedModel
from tests.support.models import ECHO, text_of
from tests.support.probes import gate, note

echo = Agent("echo", model=ECHO)
_all_in = asyncio.Event()
_arrived = []


async def _with_a_thousand_others(request):
    yield "one "
    _arrived.append(request)
    if len(_arrived) == 1000:
        await gate("thousand")
        _all_in.set()
    await _all_in.wait()
    yield "two"


crowd = Agent("crowd", model=ScriptedModel(_with_a_thousand_others))


class Chatty(BaseAgent):
    key = "chatty"
    model = ECHO

    async def process(self, input, ctx):
        await gate(input)
        for number in range(9000):
            ctx.emit(number)
        note(f"sent {input}")


def test_a_slow_subscriber_misses_nothing(served, client):
    run = client.send("chatty", "slow")
    events = run.events()
    assert next(events).type == "started"
    served.open("slow")
    assert next(events).data == 0
    run.result()
    assert [event.data for event in events if event.type == "progress"] == list(range(1, 9000))


def test_a_subscriber_can_resume_from_any_point(client):
    run = client.send("echo", "a few words")
    events = list(run.events())
    for seq in range(len(events) + 2):
        assert list(run.events(after=seq)) == events[seq:]


@pytest.mark.real_redis
async def test_one_worker_streams_a_thousand_runs_at_once_to_a_client_with_two_connections(deploy):
    with LocalRedis() as server:
        deployment = deploy(server.url)
        deployment.worker()
        redis = deployment.redis
        async with AsyncClient(server.url, namespace=deployment.namespace) as client:

            async def watch():
                return text_of([event async for event in (await client.send("crowd", "")).events()])

            watching = asyncio.gather(*(watch() for _ in range(1000)))
            await asyncio.to_thread(deployment.wait_for_note, "at thousand")
            assert (await client.status()).workers[0].running == 1000
            assert len(redis.client_list()) < 15  # the worker's and this test's included
            deployment.open("thousand")
            assert await watching == ["one two"] * 1000


def test_one_client_serves_threads_and_forks(client):
    def ask(text):
        return client.send("echo", text).result(timeout=30)

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(ask, map(str, range(40)))) == [f"you said {n}" for n in range(40)]
    fork = multiprocessing.get_context("fork")
    answers = fork.SimpleQueue()
    child = fork.Process(target=lambda: answers.put(ask("child")))
    child.start()
    child.join(60)
    assert (child.exitcode, answers.get(), ask("parent")) == (0, "you said child", "you said parent")


def test_an_async_client_works_on_one_loop_after_another(served):
    client = AsyncClient(served.url, namespace=served.namespace)

    async def ask():
        return await (await client.send("echo", "again")).result()

    assert [asyncio.run(ask()) for _ in range(2)] == ["you said again"] * 2
