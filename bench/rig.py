"""What every benchmark stands on: a private Redis, the scripted model, the subscriber and workers."""

import asyncio
import signal
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from redis.asyncio import Redis

from bench.errors import BenchError
from bench.model.board import create_board
from bench.processes import BENCH_CORE, WORKER_CORE, Process
from bench.subscriber import Subscriber
from runlane.local_redis import free_port, is_listening, redis_program

POLL_SECONDS = 0.005
STALL_SECONDS = 30


class Rig:
    """Get one from `open_rig`, which stops all that it started on the way out."""

    def __init__(self, folder: Path, stack: AsyncExitStack) -> None:
        self._folder = folder
        self._stack = stack
        self._processes: list[Process] = []
        self._redis_port = free_port()
        self.redis_url = f"redis://127.0.0.1:{self._redis_port}/0"
        self.redis = Redis.from_url(self.redis_url, socket_timeout=STALL_SECONDS)
        self.board = create_board(folder / "board")
        self.subscriber = Subscriber(self.board)
        self.workers: list[Process] = []

    def start(
        self, name: str, command: Sequence[str], core: int = BENCH_CORE, env: Mapping[str, str] | None = None
    ) -> Process:
        process = Process(command, self._folder / f"{name}.log", core, env)
        self._stack.callback(process.kill)
        self._processes.append(process)
        return process

    def start_worker(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> Process:
        environment = {**self.worker_environment, **(env or {})}
        self.workers.append(self.start(f"worker-{len(self._processes)}", command, WORKER_CORE, environment))
        return self.workers[-1]

    def stop_worker(self, worker: Process, how: signal.Signals) -> None:
        self.workers.remove(worker)
        self._processes.remove(worker)
        worker.stop(how)

    @property
    def worker_environment(self) -> dict[str, str]:
        return {
            "RUNLANE_REDIS_URL": self.redis_url,
            "RUNLANE_MODEL": "scripted",
            "OPENAI_BASE_URL": f"http://127.0.0.1:{self._model_port}/v1",
            "OPENAI_API_KEY": "unused",
        }

    def defer(self, close: Callable[[], object]) -> None:
        self._stack.callback(close)

    async def until(self, condition: Callable[[], object], what: str) -> None:
        """Wait for as long as tokens or runs advance. Any fault on the way raises `BenchError`."""
        progress, deadline = None, 0.0
        while True:
            self.check()
            if condition():
                return
            if (
                latest := (self.subscriber.tokens, self.subscriber.completed, self.board.endless)
            ) != progress:
                progress, deadline = latest, time.monotonic() + STALL_SECONDS
            elif time.monotonic() > deadline:
                raise self._error(f"nothing moved for {STALL_SECONDS} s while waiting for {what}")
            await asyncio.sleep(POLL_SECONDS)

    async def finish(self) -> None:
        """Wait for every expected run, and check that the model wrote no token more than arrived."""
        await self.until(lambda: not self.subscriber.pending, "runs to complete")
        if self.board.emitted != self.subscriber.tokens:
            raise self._error(
                f"the model wrote {self.board.emitted} tokens; {self.subscriber.tokens} arrived"
            )

    def check(self) -> None:
        for process in self._processes:
            process.check()
        if self.subscriber.fault:
            raise self._error(self.subscriber.fault)

    def _error(self, message: str) -> BenchError:
        return BenchError("\n".join([message, *(worker.log_tail() for worker in self.workers)]).strip())

    async def _start_redis(self, aof: str | None) -> None:
        program = redis_program()
        if program is None:
            raise BenchError("the benchmark needs redis-server or valkey-server on PATH")
        command = [program, "--bind", "127.0.0.1", "--port", str(self._redis_port)]
        command += ["--dir", str(self._folder), "--save", "", "--appendonly", "yes" if aof else "no"]
        command += ["--appendfsync", aof or "no"]
        self.redis_server = self.start("redis", command)
        self._stack.push_async_callback(self.redis.aclose)
        await self.until(lambda: is_listening(self._redis_port), "Redis")

    async def _start_model(self) -> None:
        self._model_port = free_port()
        arguments = [str(self._model_port), str(self._folder / "board")]
        self.model_server = self.start("model", [sys.executable, "-m", "bench.model.server", *arguments])
        await self.until(lambda: is_listening(self._model_port), "the model")

    async def _subscribe(self) -> None:
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_connection(lambda: self.subscriber, "127.0.0.1", self._redis_port)
        self.defer(transport.close)
        await self.until(lambda: self.subscriber.subscribed, "the subscription")


@asynccontextmanager
async def open_rig(*, aof: str | None = None, listen: bool = True) -> AsyncIterator[Rig]:
    """`aof` is Redis's `appendfsync`. Without `listen`, the subscriber is left out."""
    async with AsyncExitStack() as stack:
        rig = Rig(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="runlane-bench-"))), stack)
        await rig._start_redis(aof)
        await rig._start_model()
        if listen:
            await rig._subscribe()
        yield rig
