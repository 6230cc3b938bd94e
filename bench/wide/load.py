"""Chats beside a batch, what a run costs Redis, several workers, recovery from a crash, and the soak."""

import asyncio
import signal
import statistics
import time
from itertools import count

import psutil

from bench.measures import TURN
from bench.model.script import Script
from bench.wide.stage import ONE_TOKEN, Stage, open_stage, seconds, show

BATCH = 50_000
WAITING = Script(tokens=10, pace=1)
TYPICAL = Script(tokens=200, pace=50, tools=1)
SOAK_MINUTES = 20


async def _first_chunk_ms(stage: Stage) -> list[tuple[float, str]]:
    waits = []
    for _ in range(100):
        await asyncio.sleep(0.05)
        began, run = time.monotonic(), await stage.client.send("chat", ONE_TOKEN)
        await anext(event async for event in run.events() if event.type == "chunk")
        waits.append((time.monotonic() - began) * 1000)
    return [
        (statistics.median(waits), "ms to the first chunk"),
        (statistics.quantiles(waits, n=10)[-1], "p90"),
    ]


async def beside_a_batch() -> None:
    for name, script in (("that never wait", Script()), ("of 2 s each", Script(tokens=10, pace=5))):
        async with open_stage() as stage:
            show("a chat on an idle worker", *await _first_chunk_ms(stage))
            batch = await stage.client.send_many("chat", [script.prompt] * BATCH, group="batch")
            before, began = await stage.results(), time.monotonic()
            figures = await _first_chunk_ms(stage)
            rate = (await stage.results() - before - 100) / (time.monotonic() - began)
            assert (await batch.counts()).pending, "the batch ended before the chats did"
            show(f"beside {BATCH:,} low runs {name}", *figures, (rate, "low runs/s"))


async def _cost(
    stage: Stage, name: str, agent: str, script: Script, runs: int, *, turn: bool = False
) -> None:
    rig, before = stage.rig, await stage.results()
    ids = [f"c{before + number}" for number in range(runs)]
    info, cpu, began = await rig.redis.info(), rig.redis_server.cpu_seconds(), time.monotonic()
    for at in range(0, runs, 100):
        options = [{"conversation_id": each} if turn else {} for each in ids[at : at + 100]]
        await asyncio.gather(*(stage.client.send(agent, script.prompt, **each) for each in options))
    await stage.until_results(before + runs)
    elapsed = time.monotonic() - began
    while turn and any(each.finished_at is None for each in await stage.client.runs(1000)):
        await asyncio.sleep(0.1)  # memory jobs count too
    after = await rig.redis.info()
    grown = {
        name: (after.get(name, 0) - info.get(name, 0)) / runs for name in ("used_memory", "aof_current_size")
    }
    figures = [
        ((rig.redis_server.cpu_seconds() - cpu) / runs * 1e6, "µs"),
        (grown["used_memory"], "bytes kept"),
    ]
    show(name, *figures, (grown["aof_current_size"], "bytes of AOF"), (runs / elapsed, "runs/s"))


async def redis_cost() -> None:
    for aof in (None, "everysec", "always"):
        async with open_stage(aof=aof) as stage:
            await stage.rig.redis.config_set("auto-aof-rewrite-percentage", 0)
            await _cost(stage, f"a one-token run, AOF {aof or 'off'}", "chat", Script(), 5000)
            await _cost(
                stage, "  a turn: a tool, 200 tokens at 50/s, notes", "support", TYPICAL, 200, turn=True
            )


async def workers() -> None:
    """All the workers share one core, so only runs that mostly wait can show how they add up."""
    for number in (1, 2, 4, 8):
        async with open_stage(workers=number, aof="everysec") as stage:
            await stage.push(40_000, input=WAITING.prompt)
            await stage.until_results(1000 * number)
            before, cpu = await stage.results(), stage.rig.redis_server.cpu_seconds()
            await asyncio.sleep(20)
            share = (stage.rig.redis_server.cpu_seconds() - cpu) / 20 * 100
            held = sum(each.running for each in (await stage.client.status()).workers)
            rate = (await stage.results() - before) / 20
            show(
                f"{number} on runs of 10 s",
                (held, "in flight"),
                (rate, "runs/s"),
                (share, "% of Redis's core"),
            )


async def recovery() -> None:
    for _ in range(3):
        async with open_stage() as stage:
            run = await stage.client.send("chat", Script(tokens=100, pace=1).prompt)
            await anext(event async for event in run.events() if event.type == "chunk")
            await stage.start_workers()
            stage.rig.stop_worker(stage.rig.workers[0], signal.SIGKILL)
            resumed = anext(event async for event in run.events() if event.type == "reset")
            show("from SIGKILL to the resumed run", (await seconds(resumed), "s"))


async def soak() -> None:
    """Turns in ever new conversations, with retention cut to a minute so that Redis levels off."""
    async with open_stage(workers=0, aof="everysec") as stage:
        brief = {"RUNLANE_RETENTION_SECONDS": "60", "RUNLANE_CONVERSATION_TTL_SECONDS": "60"}
        worker = await stage.start_workers(**brief)
        numbers, prompt = count(), Script(TURN.tokens, TURN.pace, TURN.tools).prompt

        async def talk(talker: int) -> None:
            while True:
                conversation_id = f"{talker}-{next(numbers) // 1000}"
                run = await stage.client.send("support", prompt, conversation_id=conversation_id)
                assert [event.type async for event in run.events()][-1] == "completed"

        async with asyncio.TaskGroup() as tasks:
            talkers = [tasks.create_task(talk(talker)) for talker in range(50)]
            for minute in range(2, SOAK_MINUTES + 1, 2):
                await asyncio.sleep(120)
                figures = [(next(numbers), "turns"), (worker.memory_bytes() / 1e6, "MB in the worker")]
                figures += [(psutil.Process(worker.pid).num_fds(), "descriptors")]
                figures += [((await stage.rig.redis.info())["connected_clients"], "connections")]
                figures += [(await stage.redis_bytes() / 1e6, "MB in Redis")]
                show(
                    f"minute {minute}",
                    *figures,
                    (psutil.Process().memory_info().rss / 1e6, "MB in the client"),
                )
            for each in talkers:
                each.cancel()
