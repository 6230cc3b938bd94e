"""Runs the workload under seeded faults, and gathers the evidence."""

import asyncio
import json
import random
import signal
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import redis.asyncio

from runlane import AsyncClient, Unavailable
from runlane.local_redis import LocalRedis
from tests.chaos.checker import Evidence, Turn
from tests.support.deployment import Deployment
from tests.support.probes import until

WORKERS = 3
LEASE_SECONDS = 1.5
FAULTS = ("kill", "pause", "restart", "restart_redis", "kill", "pause")


class Storm:
    def __init__(self, server, deployment, seed, planted):
        self.server, self.deployment, self.random = server, deployment, random.Random(seed)
        self.environment = {"PLANTED_FAULT": planted or ""}
        self.workers = deployment.workers(WORKERS, env=self.environment)
        self.faults = Counter()
        self.heard = {}

    async def run(self, conversations, seconds, limit_seconds):
        url, namespace = self.server.url, self.deployment.namespace
        async with (
            AsyncClient(url, namespace=namespace) as client,
            redis.asyncio.from_url(url, max_connections=1000) as raw,
        ):
            seeds = [self.random.random() for _ in conversations]
            talks = [
                self._talk(client, raw, *each, seconds) for each in zip(conversations, seeds, strict=True)
            ]
            talking = asyncio.ensure_future(asyncio.gather(*talks))
            with suppress(TimeoutError):  # the checker reports what never ended
                async with asyncio.timeout(limit_seconds):
                    await asyncio.gather(talking, self._make_trouble(talking))

    async def _talk(self, client, raw, turns, seed, seconds):
        """Sends without waiting for answers, some turns twice, by the client or by the inbox."""
        dice = random.Random(seed)
        by_inbox, listening = dice.random() < 0.5, []
        for number, turn in enumerate(turns):
            await asyncio.sleep(dice.random() * 2 * seconds / len(turns) * (dice.random() < 0.5) * 2)
            for sending in [turn, *([dice.choice(turns[: number + 1])] if dice.random() < 0.1 else [])]:
                await self._send(client, raw, sending.request(), by_inbox)
            listening.append(asyncio.create_task(self._listen(client, turn)))
        await asyncio.gather(*listening)

    async def _send(self, client, raw, request, by_inbox):
        while True:
            with suppress(redis.RedisError, Unavailable):
                if by_inbox:
                    return await raw.lpush(self.deployment.key("inbox"), json.dumps(request))
                return await client.send(**request)
            await asyncio.sleep(0.1)

    async def _listen(self, client, turn):
        heard = self.heard[turn.id] = []
        async for batch in (await client.get(turn.id, wait_seconds=600)).raw_events():
            heard += [json.loads(event.json) for event in batch]

    async def _make_trouble(self, talking):
        while not talking.done():
            for fault in self.random.sample(FAULTS, len(FAULTS)):
                await asyncio.wait([talking], timeout=self.random.uniform(0.2, 2.5))
                if talking.done():
                    return
                self.faults[fault] += 1
                await getattr(self, f"_{fault}")(self.random.randrange(WORKERS))

    async def _kill(self, index):
        self.workers[index].kill()
        await self._replace(index)

    async def _restart(self, index):
        await asyncio.to_thread(self.workers[index].stop)
        await self._replace(index)

    async def _pause(self, index):
        self.workers[index].signal(signal.SIGSTOP)
        try:
            await asyncio.sleep(LEASE_SECONDS * self.random.uniform(0.5, 2))
        finally:
            self.workers[index].signal(signal.SIGCONT)

    async def _restart_redis(self, index):
        self.server.kill()
        try:
            await asyncio.sleep(self.random.uniform(0, 2))
        finally:
            self.server.start()

    async def _replace(self, index):
        self.workers[index] = await asyncio.to_thread(self.deployment.worker, env=self.environment)

    def evidence(self, conversations):
        deployment, connection = self.deployment, self.deployment.redis

        def stream(name):
            return [json.loads(fields[b"event"]) for _, fields in connection.xrange(deployment.key(name))]

        handles = {
            each[0].chat: deployment.client.conversation(each[0].chat, user_id=each[0].user)
            for each in conversations
        }
        with suppress(AssertionError):  # jobs that never end show as missing
            until(lambda: not any(each.active_runs() for each in handles.values()), timeout=60)
        return Evidence(
            conversations=conversations,
            logs={turn.id: stream(f"events:{turn.id}") for turns in conversations for turn in turns},
            heard=self.heard,
            results=stream("results"),
            histories={chat: handle.messages() for chat, handle in handles.items()},
            executions=[line.split() for line in deployment.notes()],
            faults=self.faults,
        )


def run_storm(*, seed, conversations, turns, seconds, planted=None):
    plan = [[Turn(chat, number) for number in range(turns)] for chat in range(conversations)]
    with (
        LocalRedis("--appendonly", "yes", "--appendfsync", "always") as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        settings = {"lease_seconds": LEASE_SECONDS, "grace_seconds": 0.2, "concurrency": 200}
        deployment = Deployment(server.url, Path(folder), "tests.chaos.agents", **settings)
        try:
            storm = Storm(server, deployment, seed, planted)
            asyncio.run(storm.run(plan, seconds, limit_seconds=60 + 6 * seconds))
            return storm.evidence(plan)
        finally:
            deployment.close(show_logs=False)
