"""Usual and ten times usual sizes, to see that cost grows no faster than the job."""

import asyncio
import json
import signal
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from bench.contestants.workload import HISTORY
from bench.model.script import TOKEN_WIDTH, Script
from bench.wide.stage import ONE_TOKEN, Stage, median_ms, open_stage, seconds, show
from runlane import Message

Figures = list[tuple[float, str]]


async def _result(stage: Stage, agent: str, input: object, **options: Any) -> Any:
    return await (await stage.client.send(agent, input, **options)).result()


async def _conversation(stage: Stage, size: int) -> Figures:
    conversation = stage.client.conversation(f"of-{size}")
    await conversation.add([Message(**each) for each in HISTORY] * (size // len(HISTORY)))
    turn = partial(_result, stage, "chat", ONE_TOKEN, conversation_id=conversation.id)
    return [
        (await seconds(turn()) * 1000, "ms for the turn that first summarises it"),
        (await median_ms(turn), "ms a later turn"),
        (await median_ms(conversation.messages), "ms to read"),
    ]


async def _input(stage: Stage, size: int) -> Figures:
    return [(await median_ms(partial(_result, stage, "chat", "x" * size + ONE_TOKEN)), "ms")]


async def _answer(stage: Stage, size: int) -> Figures:
    async def follow() -> None:
        run = await stage.client.send("chat", Script(tokens=size).prompt)
        texts = [event.text async for event in run.events() if event.type == "chunk"]
        assert sum(map(len, texts)) == size * TOKEN_WIDTH

    return [(await median_ms(follow), "ms")]


async def _resumed(stage: Stage, size: int) -> Figures:
    began, run = time.monotonic(), await stage.client.send("resumed", size)
    asked = await anext(event async for event in run.events() if event.type == "waiting")
    first_ms = (time.monotonic() - began) * 1000
    while (await run.info()).state != "waiting":
        await asyncio.sleep(0.01)
    resuming = await seconds(asyncio.gather(run.approve(str(asked.call_id)), run.result()))
    return [(first_ms, "ms to take them"), (resuming * 1000, "ms to resume")]


async def _children(stage: Stage, size: int) -> Figures:
    return [
        (await median_ms(partial(_result, stage, "parent", [size, at_once]), 3), f"ms {how}")
        for at_once, how in ((True, "at once"), (False, "one by one"))
    ]


async def _forget(stage: Stage, size: int) -> Figures:
    before = await stage.results()
    await stage.push(size, user_id="leaving")
    await stage.until_results(before + size)
    return [(await seconds(stage.client.forget(user_id="leaving")) * 1000, "ms")]


SCALES: dict[str, tuple[Callable[[Stage, int], Awaitable[Figures]], int]] = {
    "a conversation of {:,} messages": (_conversation, 1000),
    "an input of {:,} bytes": (_input, 100_000),
    "an answer of {:,} tokens": (_answer, 10_000),
    "a run of {:,} steps": (_resumed, 50),
    "{:,} children": (_children, 100),
    "forgetting a user's {:,} runs": (_forget, 2000),
}


async def sizes() -> None:
    async with open_stage() as stage:
        for name, (measure, usual) in SCALES.items():
            for size in (usual, 10 * usual):
                show(name.format(size), *await measure(stage, size))
    for count in (20, 200):
        await _agents(count)
    for count in (50_000, 500_000):
        await _backlog(count)


async def _agents(count: int, runs: int = 6000) -> None:
    async with open_stage(workers=0) as stage:
        starting = await seconds(stage.start_workers(BENCH_AGENTS=str(count)))
        messages = [json.dumps({"agent": f"agent_{n % count}", "input": ONE_TOKEN}) for n in range(runs)]
        await stage.rig.redis.lpush("runlane:inbox", *messages)
        rate = runs / await seconds(stage.until_results(runs))
        show(f"{count} agents", (starting * 1000, "ms to start"), (rate, "runs/s across them"))


async def _backlog(count: int, runs: int = 5000) -> None:
    async with open_stage(workers=0) as stage:
        before = await stage.redis_bytes()
        stage.rig.stop_worker(
            await stage.start_workers(), signal.SIGTERM
        )  # the agent is now known, so its runs wait
        sending = await seconds(stage.client.send_many("chat", [ONE_TOKEN] * count, group="backlog"))
        each_bytes, status_ms = (
            (await stage.redis_bytes() - before) / count,
            await median_ms(stage.client.status),
        )
        await stage.start_workers()
        rate = runs / await seconds(stage.until_results(await stage.results() + runs))
        figures = [(count / sending, "sent/s"), (each_bytes, "bytes each"), (status_ms, "ms for status")]
        show(f"a backlog of {count:,}", *figures, (rate, "runs/s from it"))
