"""Prints the gateway's CPU time for each request and each event: `python -m tests.gateway.measure`."""

import asyncio
import tempfile
from pathlib import Path

import aiohttp
import psutil

from runlane import BaseAgent
from runlane.local_redis import LocalRedis
from tests.gateway.helpers import start_gateway
from tests.support.deployment import Deployment
from tests.support.models import ECHO

CALLERS, REQUESTS_EACH, CHUNKS = 50, 200, 300


class Ticking(BaseAgent[str, str]):
    key = "ticking"
    model = ECHO

    async def process(self, input, ctx):
        for _ in range(CHUNKS):
            await asyncio.sleep(0.02)
            yield "token "


async def submit(http, caller):
    for _ in range(REQUESTS_EACH):
        request = {"agent": "ticking", "input": "Hello", "not_before": "2999-01-01T00:00:00Z"}
        async with http.post("/runs", json=request) as response:
            assert (await response.json())["id"]
    return REQUESTS_EACH


async def frames_of(responding):
    async with responding as response:
        return (await response.text()).count("data: ")


async def follow(http, caller):
    await frames_of(http.post("/runs", json={"agent": "ticking", "input": "", "id": caller}))
    return await frames_of(http.get(f"/runs/{caller}/events"))


def chat(http, caller):
    body = {"model": "ticking", "messages": [{"role": "user", "content": ""}], "stream": True}
    return frames_of(http.post("/v1/chat/completions", json=body))


async def measure(gateway):
    cpu_times = psutil.Process(gateway.pid).cpu_times
    loads = {"submit": submit, "live event": follow, "replayed event": follow, "chat chunk": chat}
    async with aiohttp.ClientSession(gateway.url) as http:
        for name, load in loads.items():
            before = sum(cpu_times()[:2])
            count = sum(await asyncio.gather(*(load(http, caller) for caller in range(CALLERS))))
            print(f"{name}: {(sum(cpu_times()[:2]) - before) / count * 1e6:.1f} µs each, of {count}")


if __name__ == "__main__":
    with LocalRedis() as redis, tempfile.TemporaryDirectory() as directory:
        deployment = Deployment(redis.url, Path(directory), "tests.gateway.measure")
        try:
            deployment.worker()
            asyncio.run(measure(start_gateway(deployment)))
        finally:
            for process in deployment.processes:
                process.kill()
