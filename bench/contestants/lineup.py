"""How each contestant is started and fed.

Messages are encoded here, in each queue's own wire format, so that no client library limits a result.
The peers are bound by CPU: any concurrency from about 25 up gives them the same rates, as does more prefetch.
"""

import asyncio
import base64
import json
import sys

from bench.contestants.base import Contestant, Request, program
from bench.contestants.workload import HISTORY
from runlane.local_redis import free_port, is_listening


class Runlane(Contestant):
    name = "runlane"
    is_peer = False
    concurrency = 1000  # its default

    def command(self, concurrency: int) -> list[str]:
        options = ["--concurrency", str(concurrency)] if concurrency > self.concurrency else []
        return [program("runlane"), "worker", "bench.contestants.runlane_app", *options]

    async def send(self, messages: list[bytes]) -> None:
        await self.push("runlane:inbox", messages)

    async def settle(self) -> None:
        pending = ["runlane:timers", "runlane:queues"]
        workers = await self.rig.redis.zrange("runlane:workers", 0, -1)
        while await self.rig.redis.exists(*pending, *(b"runlane:held:" + each for each in workers)):
            await asyncio.sleep(0.02)

    async def seed(self, conversation_ids: list[str]) -> None:
        # Imported here so that the peers can be measured while Runlane is broken.
        from runlane import Client, Message

        client = Client(self.rig.redis_url)
        messages = [Message(**message) for message in HISTORY]
        for conversation_id in conversation_ids:
            await asyncio.to_thread(client.conversation(conversation_id).add, messages)


class Taskiq(Contestant):
    name = "taskiq"
    concurrency = 100

    def command(self, concurrency: int) -> list[str]:
        options = ["--workers=1", f"--max-async-tasks={concurrency}", f"--max-prefetch={concurrency}"]
        return [
            program("taskiq"),
            "worker",
            "bench.contestants.taskiq_app:broker",
            "--log-level=WARNING",
            *options,
        ]

    def encode(self, request: Request) -> bytes:
        message = {
            "task_id": request["id"],
            "task_name": "turn",
            "labels": {},
            "args": [request],
            "kwargs": {},
        }
        return json.dumps(message).encode()

    async def send(self, messages: list[bytes]) -> None:
        pipeline = self.rig.redis.pipeline(transaction=False)
        for message in messages:
            pipeline.xadd("taskiq", {"data": message})
        await pipeline.execute()


class _Celery(Contestant):
    pool: str

    def command(self, concurrency: int) -> list[str]:
        options = [f"--pool={self.pool}", f"--concurrency={concurrency}"]
        options += ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        return [program("celery"), "--app=bench.contestants.celery_app", "worker", *options]

    def encode(self, request: Request) -> bytes:
        body = base64.b64encode(json.dumps([[request], {}, {}]).encode()).decode()
        properties = {
            "body_encoding": "base64",
            "delivery_tag": request["id"],
            "delivery_info": {"exchange": "", "routing_key": "celery"},
        }
        headers = {"lang": "py", "task": "turn", "id": request["id"]}
        content = {"content-type": "application/json", "content-encoding": "utf-8"}
        return json.dumps({"body": body, "headers": headers, "properties": properties, **content}).encode()

    async def send(self, messages: list[bytes]) -> None:
        await self.push("celery", messages)


class CeleryThreads(_Celery):
    name = "celery-threads"
    pool = "threads"
    concurrency = 32


class CeleryGevent(_Celery):
    name = "celery-gevent"
    pool = "gevent"
    concurrency = 100


class Floor(Contestant):
    name = "floor"
    is_peer = False
    concurrency = 100
    _writer: asyncio.StreamWriter | None = None

    def command(self, concurrency: int) -> list[str]:
        self._port = free_port()
        return [sys.executable, "-m", "bench.contestants.floor_app", str(self._port), str(concurrency)]

    async def send(self, messages: list[bytes]) -> None:
        if self._writer is None:
            await self.rig.until(lambda: is_listening(self._port), "the floor's socket")
            _, self._writer = await asyncio.open_connection("127.0.0.1", self._port)
            self.rig.defer(self._writer.close)
        self._writer.writelines(message + b"\n" for message in messages)


CONTESTANTS: dict[str, type[Contestant]] = {
    contestant.name: contestant for contestant in (Runlane, Taskiq, CeleryThreads, CeleryGevent, Floor)
}
