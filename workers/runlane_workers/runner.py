"""Claims ready runs, gives each an attempt, and commits what comes of it."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any, assert_never

import structlog
from pydantic_core import to_json

from runlane_agents.attempt import Attempt
from runlane_agents.host import Completed, Failed, Outcome, Suspended
from runlane_agents.registry import Registry
from runlane_schemas.errors import ErrorInfo, RunlaneError
from runlane_schemas.ids import new_id
from runlane_workers.host import RedisHost, Shared
from runlane_workers.settings import Settings
from runlane_workers.slots import LOW_GAP_SECONDS, Slots
from runlane_workers.store import ops
from runlane_workers.store.address import Link
from runlane_workers.store.batcher import Batcher, StoreError, op, present
from runlane_workers.time_limit import TimeLimit

log = structlog.get_logger("runlane")

HOUSEKEEPING_SECONDS = 0.2
AUDIT_SECONDS = 2


@dataclass(slots=True)
class _Running:
    host: RedisHost
    attempt: Attempt
    time_limit: TimeLimit | None


class Runner:
    def __init__(self, registry: Registry, batcher: Batcher, settings: Settings) -> None:
        self.shared = Shared(batcher, Link(batcher.address), settings.limits, self._drop, self._rest)
        self.slots = Slots(settings.concurrency)
        self.is_draining = False
        self._registry, self._batcher = registry, batcher
        self._running: dict[str, _Running] = {}
        self._wake, self._idle = asyncio.Event(), asyncio.Event()
        self._housekeeping_at = self._audit_at = 0.0

    def held(self) -> list[RedisHost]:
        """Safe to call from any thread."""
        return [running.host for running in list(self._running.values())]

    def wake(self, _: object = None) -> None:
        self._wake.set()

    def on_notice(self, notice: bytes | None) -> None:
        """A run and token that has been cancelled, or else word that there is mail."""
        run_id, _, token = (notice or b"").decode().partition(" ")
        if (running := self._running.get(run_id)) and running.host.token == token:
            self._drop(running.host)
        self._wake.set()

    async def claim_forever(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self._wake.clear()
            try:
                pause_seconds = await self._claim()
            except StoreError as error:
                log.error("a claim failed", error=str(error))
                pause_seconds = 0.25
            if pause_seconds:
                alarm = loop.call_later(pause_seconds, self._wake.set)
                await self._wake.wait()
                alarm.cancel()

    async def drain(self) -> None:
        """Take no more runs, and return when those in hand have ended."""
        self.is_draining = True
        await self._batcher.write(op("mark"))  # a claim may be on its way back
        await asyncio.sleep(0)
        while self._running:
            self._idle.clear()
            await self._idle.wait()

    def drop_all(self) -> None:
        for host in self.held():
            self._drop(host)

    async def _claim(self) -> float:
        """Returns how long there will be nothing to claim, unless something wakes this worker."""
        now, token = time.monotonic(), new_id()
        count = 0 if self.is_draining else self.slots.room()
        claim = op("claim", worker=self._batcher.sender, token=token, count=count, wants=self.slots.wants())
        if not self.is_draining and (lent := self.slots.lent()):
            claim["lent"], claim["lenders"] = lent, Counter(each.agent for each in self.slots.lenders)
        if now >= self._housekeeping_at:
            claim["housekeeping"], self._housekeeping_at = True, now + HOUSEKEEPING_SECONDS
        if now >= self._audit_at:
            claim["audit"], self._audit_at = True, now + AUDIT_SECONDS
        reply = await self._batcher.write(claim)
        self._set_clock(reply["now_ms"] / 1000 - time.monotonic())
        self.shared.cooling = set(reply["cooling"])
        for run_id, signal, value in reply["mail"]:
            if running := self._running.get(run_id):
                running.attempt.journal.parking.deliver(signal, value)
        for claimed in reply["runs"]:
            self._start(claimed, token)
        if "held" in reply:
            self._audit(reply["held"] or {})
        return self._pause_after(reply)

    def _pause_after(self, reply: dict[str, Any]) -> float:
        left = reply["left"]
        if reply["mail"] or (reply["runs"] and any(each != "low" for each in left)):
            return 0
        if "low" in left and not self.is_draining and self.slots.has_room_for_low():
            return 0 if len(reply["runs"]) > 1 else LOW_GAP_SECONDS
        return float(reply["next_ms"] / 1000)

    def _set_clock(self, offset: float) -> None:
        """A reply's delay only ever lowers the offset, so the highest is the best, unless a clock jumped."""
        known = self.shared.clock_offset
        self.shared.clock_offset = offset if abs(offset - known) > 1 else max(offset, known)

    def _start(self, claimed: dict[str, Any], token: str) -> None:
        if stale := self._running.get(claimed["id"]):
            self._drop(stale.host)
        host = RedisHost(self.shared, claimed, token)
        attempt = Attempt(self._registry, host.agent, host.run, host, partial(self._commit, host))
        timeout, used_seconds = host.run.assignment.timeout, claimed.get("ran_ms", 0) / 1000
        time_limit = TimeLimit(timeout, used_seconds, attempt.end) if timeout else None
        self._running[host.run.id] = _Running(host, attempt, time_limit)
        self.slots.fill(host)
        for watcher in self.shared.watchers:
            watcher.started(host)

    def _commit(self, host: RedisHost, outcome: Outcome) -> None:
        self._release(host, outcome)
        done = partial(self._committed, host, outcome)
        match outcome:
            case Completed():
                jobs = [ops.offspring(job) for job in outcome.jobs]
                host.submit("finish", done, outcome=_completion(outcome), jobs=jobs or None)
            case Suspended():
                wake_at = outcome.wake_at and round(outcome.wake_at * 1000) + 1
                host.submit("suspend", done, reason=outcome.reason, signals=outcome.signals, wake_at=wake_at)
            case Failed():
                host.submit("finish", done, outcome=_failure(outcome))
            case _:
                assert_never(outcome)

    def _committed(self, host: RedisHost, outcome: Outcome, result: Any) -> None:
        about = {
            "run_id": host.run.id,
            "agent": host.agent,
            "seconds": round(host.now() - host.claimed_at, 3),
        }
        if isinstance(result, RunlaneError):
            log.error("a commit failed", error=str(result), **about)
            host.submit("finish", lambda result: None, outcome=_failure(Failed(ErrorInfo.of(result))))
        elif result:
            log.info("the run was cancelled or moved before its commit", **about)
        elif isinstance(outcome, Failed):
            log.warning("run failed", code=outcome.error.code, **about)
        elif isinstance(outcome, Completed):
            log.info("run completed", **about)

    def _rest(self, host: RedisHost, waiting: Suspended | None) -> None:
        awaits_children = waiting is not None and any(each.startswith("~") for each in waiting.signals)
        self.slots.lend(host, awaits_children)
        if awaits_children:
            self._wake.set()
        if (time_limit := self._running[host.run.id].time_limit) and waiting:
            time_limit.stop()
        elif time_limit:
            host.submit("rested", lambda result: None, ms=round(time_limit.resume() * 1000))

    def _drop(self, host: RedisHost) -> None:
        if (running := self._running.get(host.run.id)) and running.host is host:
            running.attempt.drop()
            self._release(host, None)
            log.info("run dropped", run_id=host.run.id, agent=host.agent)

    def _release(self, host: RedisHost, outcome: Outcome | None) -> None:
        if time_limit := self._running.pop(host.run.id).time_limit:
            time_limit.stop()
        self.slots.free(host)
        self._wake.set()
        if not self._running:
            self._idle.set()
        for watcher in self.shared.watchers:
            watcher.ended(host, outcome)

    def _audit(self, tokens: dict[str, str]) -> None:
        """Notices can be lost, so now and then compare what Redis says we hold with what we are running."""
        for host in self.held():
            if tokens.pop(host.run.id, None) != host.token:
                self._drop(host)
        for run_id, token in tokens.items():  # refused, harmlessly, if its commit is merely on its way
            self._batcher.submit(op("hand_back", id=run_id, token=token), lambda result: None)


def _completion(outcome: Completed) -> dict[str, Any]:
    return present(
        type="completed",
        output=outcome.output_json,
        usage=to_json(outcome.usage),
        finish_reason=outcome.finish_reason,
        changes=ops.changes(outcome.changes) or None,
    )


def _failure(outcome: Failed) -> dict[str, Any]:
    error, usage = outcome.error, outcome.usage and to_json(outcome.usage)
    return present(type="failed", code=error.code, message=error.message, error=to_json(error), usage=usage)
