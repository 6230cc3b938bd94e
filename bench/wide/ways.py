"""Each way in, each way out, and the command line. Producers and readers share Redis's core."""

import asyncio
import json
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import aiohttp
import celery
import kombu
import redis

from bench.wide.stage import ONE_TOKEN, Stage, median_ms, open_stage, seconds, show
from runlane import Client
from tests.ways_in.rabbit import Rabbit

RUNS, CALLERS, EVENTS = 5000, 50, 100_000
REQUEST = {"agent": "chat", "input": ONE_TOKEN}


def _one_by_one(send: Callable[[], object]) -> Awaitable[object]:
    return asyncio.to_thread(lambda: [send() for _ in range(RUNS)])


async def _side_by_side(send: Callable[[], Awaitable[object]]) -> None:
    async def caller() -> None:
        for _ in range(RUNS // CALLERS):
            await send()

    await asyncio.gather(*(caller() for _ in range(CALLERS)))


async def _time_way_in(stage: Stage, name: str, sending: Awaitable[object]) -> None:
    before, began = await stage.results(), time.monotonic()
    sent_in = await seconds(sending)
    await stage.until_results(before + RUNS)
    show(name, (RUNS / sent_in, "sent/s"), (RUNS / (time.monotonic() - began), "completed/s"))


async def ways_in() -> None:
    async with open_stage() as stage, aiohttp.ClientSession(await stage.start_gateway()) as http:
        url, time_it = stage.rig.redis_url, partial(_time_way_in, stage)

        async def post() -> None:
            async with http.post("/runs", json=REQUEST, raise_for_status=True) as response:
                await response.read()

        push = partial(redis.Redis.from_url(url).lpush, "runlane:inbox", json.dumps(REQUEST))
        await time_it("inbox, one LPUSH at a time", _one_by_one(push))
        await time_it("Client, one thread", _one_by_one(partial(Client(url).send, "chat", ONE_TOKEN)))
        send = partial(stage.client.send, "chat", ONE_TOKEN)
        await time_it(f"AsyncClient, {CALLERS} tasks", _side_by_side(send))
        await time_it("send_many", stage.client.send_many("chat", [ONE_TOKEN] * RUNS, group="many"))
        task = partial(celery.Celery(broker=url).send_task, "runlane.run", [REQUEST], queue="runlane:inbox")
        await time_it("Celery send_task, one thread", _one_by_one(task))
        await time_it(f"HTTP, {CALLERS} callers", _side_by_side(post))
        lines = f"{json.dumps(ONE_TOKEN)}\n" * RUNS
        await time_it("runlane batch, start to exit", stage.cli("batch", "chat", "-", input=lines))
    with tempfile.TemporaryDirectory() as folder, Rabbit(Path(folder)) as rabbit:
        async with open_stage(workers=0) as stage:
            await stage.start_workers(RUNLANE_INTAKE_URL=rabbit.url)
            with kombu.Connection(rabbit.url) as connection:
                queue = kombu.Queue("runlane:inbox", durable=True)
                publish = partial(connection.Producer().publish, REQUEST, queue.name, declare=[queue])
                await _time_way_in(stage, "RabbitMQ, one thread", _one_by_one(publish))


async def ways_out() -> None:
    async with open_stage() as stage, aiohttp.ClientSession(await stage.start_gateway()) as http:

        async def by_async_client(run_id: str) -> int:
            return len([event async for event in (await stage.client.get(run_id)).events()])

        def by_client(run_id: str) -> Awaitable[int]:
            return asyncio.to_thread(lambda: len(list(Client(stage.rig.redis_url).get(run_id).events())))

        async def by_sse(run_id: str) -> int:
            async with http.get(f"/runs/{run_id}/events") as response:
                return (await response.read()).count(b"data: ")

        for name, read in {"AsyncClient": by_async_client, "Client": by_client, "SSE": by_sse}.items():
            run, rates = await stage.client.send("reporter", EVENTS), []
            for how in ("live", "replayed"):
                began = time.monotonic()
                assert await read(run.id) == EVENTS + 2
                rates.append((EVENTS / (time.monotonic() - began), f"events/s {how}"))
            show(name, *rates)


async def commands() -> None:
    async with open_stage(workers=0) as stage:
        show("runlane worker, until it serves", (await seconds(stage.start_workers()) * 1000, "ms"))
        for arguments in (["--help"], ["status"], ["send", "chat", ONE_TOKEN]):
            show(f"runlane {arguments[0]}", (await median_ms(partial(stage.cli, *arguments)), "ms"))
