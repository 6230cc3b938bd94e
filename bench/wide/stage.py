"""A rig with Runlane's client and commands at hand."""

import asyncio
import json
import os
import statistics
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from bench.contestants.base import program
from bench.errors import BenchError
from bench.model.script import Script
from bench.processes import Process, clean_environment
from bench.report import figure
from bench.rig import Rig, open_rig
from runlane import AsyncClient
from runlane.local_redis import free_port, is_listening

ONE_TOKEN = Script().prompt


class Stage:
    def __init__(self, rig: Rig, client: AsyncClient) -> None:
        self.rig, self.client = rig, client

    async def start_workers(self, count: int = 1, **environment: str) -> Process:
        command = [program("runlane"), "worker", "bench.wide.app"]
        for _ in range(count):
            worker = self.rig.start_worker(command, environment)
        while len((await self.client.status()).workers) < len(self.rig.workers):
            worker.check()
            await asyncio.sleep(0.005)
        return worker

    async def start_gateway(self) -> str:
        port = free_port()
        command = [program("runlane"), "serve", f"--port={port}"]
        self.rig.start("gateway", command, env=self.rig.worker_environment)
        await self.rig.until(lambda: is_listening(port), "the gateway")
        return f"http://127.0.0.1:{port}"

    async def cli(self, *arguments: str | os.PathLike[str], input: str | None = None) -> None:
        options = {"env": clean_environment() | self.rig.worker_environment, "capture_output": True}
        command = [program("runlane"), *arguments]
        await asyncio.to_thread(subprocess.run, command, input=input, text=True, check=True, **options)

    async def push(self, count: int, **fields: object) -> None:
        message = json.dumps({"agent": "chat", "input": ONE_TOKEN, **fields})
        for sent in range(0, count, 1000):
            await self.rig.redis.lpush("runlane:inbox", *[message] * min(1000, count - sent))

    async def results(self) -> int:
        return int(await self.rig.redis.xlen("runlane:results"))

    async def until_results(self, count: int) -> None:
        """Wait until so many runs have ended in all, and check that none failed."""
        while await self.results() < count:
            self.rig.check()
            await asyncio.sleep(0.005)
        if failures := await self.rig.redis.hgetall("runlane:failures"):
            raise BenchError(f"runs failed: {failures}")

    async def redis_bytes(self) -> int:
        return int((await self.rig.redis.info("memory"))["used_memory"])


@asynccontextmanager
async def open_stage(*, workers: int = 1, aof: str | None = None) -> AsyncIterator[Stage]:
    async with (
        open_rig(aof=aof, listen=False) as rig,
        AsyncClient(rig.redis_url, namespace="runlane") as client,
    ):
        stage = Stage(rig, client)
        if workers:
            await stage.start_workers(workers)
            await (await client.send("chat", ONE_TOKEN)).result()
        yield stage


async def seconds(work: Awaitable[object]) -> float:
    began = time.monotonic()
    await work
    return time.monotonic() - began


async def median_ms(work: Callable[[], Awaitable[object]], times: int = 5) -> float:
    return statistics.median([await seconds(work()) for _ in range(times)]) * 1000


def show(name: str, *figures: tuple[float, str]) -> None:
    print(f"  {name:44}{', '.join(f'{figure(value)} {unit}' for value, unit in figures)}", flush=True)
