"""One attempt's link to Redis. Its writes gather into one operation until the next flush leaves."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import structlog
from pydantic_core import to_json

from runlane_agents.host import Run, Suspended
from runlane_agents.memory import Memory, Page
from runlane_schemas.errors import RunlaneError
from runlane_schemas.messages import FileInfo, Message, Summary, ToolCall
from runlane_schemas.runs import MARK, Assignment, Preset, Record, read_journal
from runlane_workers.settings import ModelLimit
from runlane_workers.store import ops
from runlane_workers.store.address import FAULTS, Link
from runlane_workers.store.batcher import Batcher, op, present
from runlane_workers.store.memory import RedisMemory
from runlane_workers.watcher import Tracer, Watcher

log = structlog.get_logger("runlane")

_NO_SUMMARY, _NO_WINDOW = Summary(), Page()


@dataclass(slots=True)
class Shared:
    """What all of a worker's attempts have in common."""

    batcher: Batcher
    blobs: Link
    limits: dict[str, ModelLimit]
    on_lost: Callable[["RedisHost"], None]
    on_rest: Callable[["RedisHost", Suspended | None], None]
    tracer: Tracer = field(default_factory=Tracer)
    watchers: list[Watcher] = field(default_factory=list)
    cooling: set[str] = field(default_factory=set)
    clock_offset: float = 0
    """Redis's clock less this machine's monotonic one."""


class _Write:
    """Events, records and drafts that will land together."""

    __slots__ = ("events", "extras", "flowing", "records", "saved", "text")

    def __init__(self) -> None:
        self.events: list[bytes] = []
        self.records: dict[str, Record] = {}
        self.extras: dict[str, Any] = {}
        self.flowing: tuple[str, str] | None = None
        """The type and step of the text that is being joined into one event."""
        self.text: list[str] = []
        self.saved: list[asyncio.Future[None]] = []

    def close_text(self) -> None:
        if self.flowing:
            kind, step = self.flowing
            self.events.append(to_json({"type": kind, "step": step, "text": "".join(self.text)})[1:-1])
            self.flowing, self.text = None, []


class RedisHost:
    def __init__(self, shared: Shared, claimed: dict[str, Any], token: str) -> None:
        self._shared, self._batcher, self.token = shared, shared.batcher, token
        self.run = _read_run(claimed)
        self.agent: str = claimed["agent"]
        self.crashes: int = claimed["crashes"]
        self.due_at: float = claimed["due_ms"] / 1000
        self.claimed_at = self.now()
        self.has_streamed = False
        self._write: _Write | None = None
        self._unsaved: _Write | None = None

    def now(self) -> float:
        return time.monotonic() + self._shared.clock_offset

    def memory(self, conversation_id: str) -> Memory:
        return RedisMemory(self._batcher, conversation_id, self.run.assignment.user_id)

    def stream(self, type: str, step: str, text: str) -> None:
        if not text.isascii():
            text.encode()  # a lone surrogate must fail here, in its run, and not in the shared flush
        write = self._write or self._begin_write()
        if write.flowing != (type, step):
            write.close_text()
            write.flowing = (type, step)
        write.text.append(text)
        if not self.has_streamed:
            self.has_streamed = True
            for watcher in self._shared.watchers:
                watcher.first_chunk(self)

    def emit(self, type: str, **fields: Any) -> None:
        event = to_json({"type": type, **fields}, by_alias=True, inf_nan_mode="null")[1:-1]
        write = self._write or self._begin_write()
        write.close_text()
        write.events.append(event)

    def record(self, place: str, record: Record) -> None:
        write = self._write or self._begin_write()
        write.records[place] = record
        if record.state != "open":
            if self.crashes and record.kind != MARK:
                self.crashes, write.extras["progressed"] = 0, True
            for watcher in self._shared.watchers:
                watcher.recorded(self, record)

    def draft(self, rank: str, message: Message) -> None:
        (self._write or self._begin_write()).extras.setdefault("draft", {})[rank] = message.stored()

    async def saved(self) -> None:
        if self._unsaved:
            self._unsaved.saved.append(saved := asyncio.get_running_loop().create_future())
            await saved

    def rest(self, waiting: Suspended | None) -> None:
        self._shared.on_rest(self, waiting)

    async def start(self, assignment: Assignment) -> None:
        await self._do("start", run=ops.offspring(assignment))

    async def ask(self, call: ToolCall, seconds: float) -> None:
        event = {"type": "waiting", "reason": "approval", "name": call.name, "arguments": call.arguments}
        await self._do("ask", call_id=call.id, ms=round(seconds * 1000), event=to_json(event)[1:-1])

    def withdraw(self, signal: str) -> None:
        self.submit("withdraw", lambda result: None, signal=signal)

    async def permit(self, models: Sequence[str], tokens: int, ticket: str) -> str | None:
        if (granted := self.run.signals.pop(ticket, None)) is not None:
            (self._write or self._begin_write()).extras.setdefault("used_signals", []).append(ticket)
            if granted in models:
                return granted
        limits = self._shared.limits
        if models[0] not in limits and models[0] not in self._shared.cooling:
            return models[0]
        described = [_with_limit(name, limits.get(name) or ModelLimit()) for name in models]
        reply = await self._do("permit", models=described, tokens=tokens, ticket=ticket)
        return reply["model"] if reply else None

    def settle_tokens(self, model: str, surplus: int) -> None:
        if (limit := self._shared.limits.get(model)) and limit.tokens_per_minute:
            self._batcher.submit(op("settle_tokens", model=model, surplus=surplus), lambda result: None)

    async def cool(self, model: str, seconds: float) -> None:
        self._shared.cooling.add(model)
        await self._do("cool", model=model, ms=round(seconds * 1000))

    async def spend(self, steps: int, tokens: int) -> tuple[int, int]:
        totals = await self._do("spend", steps=steps, tokens=tokens)
        return totals["steps"], totals["tokens"]

    async def put(self, key: str, value_json: str) -> None:
        await self._do("put", key=key, value=value_json)

    async def get(self, key: str) -> str | None:
        value: str | None = await self._batcher.read("get", id=self.run.id, token=self.token, key=key)
        return value

    async def file_info(self, file_id: str) -> FileInfo | None:
        info = await self._batcher.read("file", id=file_id, user=self.run.assignment.user_id)
        return FileInfo.model_validate_json(info) if info else None

    async def file_data(self, file_id: str) -> bytes:
        try:
            return await self._shared.blobs.call("GET", self._batcher.key(f"blob:{file_id}")) or b""
        except FAULTS as error:
            raise self._batcher.address.explain(error) from None

    def span(self, record: Record) -> AbstractContextManager[object]:
        return self._shared.tracer.span(self.run, record)

    def traceparent(self) -> str | None:
        return self._shared.tracer.traceparent(self.run)

    def submit(self, name: str, on_reply: Callable[[Any], None], **fields: Any) -> None:
        """Queue a fenced operation behind the writes so far."""
        self._write = None
        self._batcher.submit(op(name, id=self.run.id, token=self.token, **fields), on_reply)

    async def _do(self, name: str, **fields: Any) -> Any:
        done: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.submit(name, partial(self._answer, [done]), **fields)
        return await done

    def _begin_write(self) -> _Write:
        write = self._write = self._unsaved = _Write()
        self._batcher.submit(partial(self._encode, write), partial(self._written, write))
        return write

    def _encode(self, write: _Write) -> bytes:
        if self._write is write:
            self._write = None
        write.close_text()
        fields = {
            "op": "write",
            "id": self.run.id,
            "token": self.token,
            "events": write.events,
            **write.extras,
        }
        if write.records:
            fields["records"] = {place: record.stored() for place, record in write.records.items()}
        return to_json(fields)

    def _written(self, write: _Write, result: Any) -> None:
        if self._unsaved is write:
            self._unsaved = None
        if result is not None or write.saved:
            self._answer(write.saved, result)

    def _answer(self, waiting: list[asyncio.Future[Any]], result: Any) -> None:
        """A write that was refused or failed ends the attempt, so nothing can build on it."""
        is_error = isinstance(result, RunlaneError)
        if is_error:
            log.error("a write failed", run_id=self.run.id, error=str(result))
        if is_error or (result and "lost" in result):
            self._shared.on_lost(self)
            for future in waiting:
                future.cancel()
        for future in waiting:
            if not future.done():
                future.set_result(result)


def _with_limit(name: str, limit: ModelLimit) -> dict[str, Any]:
    return present(name=name, requests=limit.requests_per_minute, tokens=limit.tokens_per_minute)


def _read_run(claimed: dict[str, Any]) -> Run:
    window = claimed.get("window")
    return Run(
        id=claimed["id"],
        seed=f"{claimed['id']} {claimed['stamp']}",
        assignment=Assignment.model_validate_json(claimed["request"]),
        attempt=claimed["attempt"],
        preset=Preset.model_validate_json(claimed["preset"]) if "preset" in claimed else None,
        records=read_journal(claimed.get("journal")),
        signals=claimed.get("signals") or {},
        window=Page(window["start"], window["stored"] or ()) if window else _NO_WINDOW,
        summary=Summary.model_validate(claimed["summary"]) if window else _NO_SUMMARY,
    )
