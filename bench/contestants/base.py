"""What the measures need from a contestant: start a worker, and send it runs."""

import itertools
import json
import sys
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from bench.contestants.workload import CHAT, HISTORY, SUPPORT, history_key
from bench.model.script import Script
from bench.rig import Rig

Request = dict[str, str]
PUSH_SIZE = 1000


def program(name: str) -> str:
    """A command of the environment that runs the benchmark, active or not."""
    return str(Path(sys.executable).with_name(name))


class Contestant(ABC):
    name: ClassVar[str]
    is_peer: ClassVar[bool] = True
    concurrency: ClassVar[int]
    """For short runs. A measure that holds more in flight raises it."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self._numbers = itertools.count(1)

    @abstractmethod
    def command(self, concurrency: int) -> list[str]: ...

    @abstractmethod
    async def send(self, messages: list[bytes]) -> None: ...

    def encode(self, request: Request) -> bytes:
        return json.dumps(request).encode()

    async def seed(self, conversation_ids: list[str]) -> None:
        """Give each conversation its history."""
        messages = [json.dumps(message) for message in HISTORY]
        pipeline = self.rig.redis.pipeline(transaction=False)
        for conversation_id in conversation_ids:
            pipeline.rpush(history_key(conversation_id), *messages)
        await pipeline.execute()

    async def settle(self) -> None:  # noqa: B027
        """Wait for the work that completed runs have left behind."""

    async def start(self, in_flight: int = 0, workers: int = 1) -> None:
        """Start workers that can each hold `in_flight` runs, and wait until one has completed a run."""
        for _ in range(workers):
            self.rig.start_worker(self.command(max(self.concurrency, in_flight)))
        await self.send(await self.prepare(Script(), 1))
        await self.rig.finish()

    async def prepare(self, script: Script, count: int) -> list[bytes]:
        """Do all that precedes `send`, so that none of it is timed."""
        ids = [f"r{next(self._numbers)}" for _ in range(count)]
        agent = SUPPORT if script.tools else CHAT
        requests = [{"id": run_id, "agent": agent, "input": script.prompt} for run_id in ids]
        if script.history:
            await self.seed(ids)
            requests = [request | {"conversation_id": request["id"]} for request in requests]
        self.rig.subscriber.expect(ids)
        return [self.encode(request) for request in requests]

    async def push(self, key: str, messages: list[bytes]) -> None:
        for at in range(0, len(messages), PUSH_SIZE):
            await self.rig.redis.lpush(key, *messages[at : at + PUSH_SIZE])
