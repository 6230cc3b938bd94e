"""A worker's life on its event loop: check, open, register, serve, drain, leave."""

import asyncio
import os
import socket
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import Any

import structlog
from pydantic_core import to_json

from runlane_agents.declaration import Declaration
from runlane_agents.memory import BYTES_PER_TOKEN
from runlane_agents.registry import Registry
from runlane_agents.scopes import scope_tasks
from runlane_schemas.errors import RunlaneError
from runlane_schemas.ids import new_id
from runlane_workers.heartbeat import Heartbeat
from runlane_workers.inbox import Inbox
from runlane_workers.runner import Runner
from runlane_workers.settings import Settings
from runlane_workers.store.address import Address
from runlane_workers.store.batcher import Batcher, Op, op, present
from runlane_workers.store.fitness import check_server
from runlane_workers.store.subscriptions import Subscriptions

log = structlog.get_logger("runlane")

LEAVE_SECONDS = 3

Service = Callable[["Worker"], AbstractAsyncContextManager[object]]
"""Something that lives as long as the worker serves, such as the health port."""


class Worker:
    def __init__(self, registry: Registry, settings: Settings, services: Sequence[Service] = ()) -> None:
        self.registry, self.settings, self._services = registry, settings, services
        self.id = f"{socket.gethostname()}-{os.getpid()}-{new_id()[:6]}"
        self.address = Address(settings.redis_url.get_secret_value())
        self.batcher = Batcher(self.address, settings.namespace, sender=self.id, on_outage=_log_outage)
        self.runner = Runner(registry, self.batcher, settings)
        self.heartbeat: Heartbeat | None = None
        self.stopping = asyncio.Event()
        self._hurry = asyncio.Event()

    @property
    def is_ready(self) -> bool:
        return bool(self.heartbeat and self.heartbeat.is_in_touch and not self.stopping.is_set())

    def stop(self) -> None:
        """Drain for the grace period; asked again, hand everything back at once."""
        (self._hurry if self.stopping.is_set() else self.stopping).set()

    async def serve(self, on_ready: Callable[[], object]) -> None:
        scope_tasks(asyncio.get_running_loop())
        self.registry.check()
        await check_server(self.address)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.batcher.close)
            stack.push_async_callback(self.runner.shared.blobs.close)
            await stack.enter_async_context(self.registry.opened())
            for service in self._services:
                await stack.enter_async_context(service(self))
            subscriptions = Subscriptions(self.address)
            stack.push_async_callback(subscriptions.close)
            subscriptions.add(self.batcher.key("wake"), self.runner.wake)
            subscriptions.add(self.batcher.key(f"worker:{self.id}"), self.runner.on_notice)
            await self._join()
            stack.push_async_callback(self._leave)
            on_ready()
            await _first_of(self.runner.claim_forever(), self._take_then_drain())

    async def _join(self) -> None:
        registration = self._registration()
        await self.batcher.write(registration)
        self.heartbeat = Heartbeat(self.batcher, self.settings, registration, self.runner.wake)

    async def _take_then_drain(self) -> None:
        await _first_of(Inbox(self.batcher, self.runner.wake).take_forever(), self.stopping.wait())
        log.info("draining", runs=self.runner.slots.used, grace_seconds=self.settings.grace_seconds)
        await _first_of(self.runner.drain(), self._hurry.wait(), asyncio.sleep(self.settings.grace_seconds))

    async def _leave(self) -> None:
        """Hand back what is unfinished. If Redis is away, the lease running out does the same."""
        self.runner.drop_all()
        if self.heartbeat:
            self.heartbeat.stop()
        with suppress(RunlaneError, TimeoutError):
            await asyncio.wait_for(self.batcher.write(op("leave", worker=self.id)), LEAVE_SECONDS)
        log.info("worker stopped", worker=self.id)

    def _registration(self) -> Op:
        settings, agents = self.settings, self.registry.agents
        ttl_seconds = settings.conversation_ttl_seconds
        return op(
            "register",
            worker=self.id,
            serves={key: _terms_of(each) for key, each in agents.items()},
            catalogue={key: each.info().model_dump_json() for key, each in agents.items()},
            info=to_json({"agents": list(agents), "slots": settings.concurrency}),
            lease_ms=round(settings.lease_seconds * 1000),
            retention_ms=round(settings.retention_seconds * 1000),
            conversation_ttl_ms=ttl_seconds and round(ttl_seconds * 1000),
        )


def _terms_of(declared: Declaration) -> bytes:
    """What the store must know of an agent to hand out its runs."""
    agent = declared.agent
    return to_json(present(history_bytes=agent.history_tokens * BYTES_PER_TOKEN, limit=agent.concurrency))


async def _first_of(*work: Coroutine[Any, Any, Any]) -> None:
    """Wait for one to end, cancel the rest, and raise what it raised."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()


def _log_outage(error: RunlaneError | None) -> None:
    if error:
        log.warning("lost Redis; trying until it is back", error=str(error))
    else:
        log.info("Redis is back")
