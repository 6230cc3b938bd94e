"""Follows every run's events, and checks that each token arrives once and in order."""

import asyncio
import time
from collections.abc import Iterable
from typing import cast

import hiredis

from bench.model.board import Board
from bench.model.script import CLOCK_PERIOD_US, INDEX_WIDTH, INDEXES, TOKEN_WIDTH, clock_us

CHANNEL_PREFIX = b"runlane:run:"
_ANSWERED = -1


def _string_field(event: bytes, opening: bytes) -> bytes:
    """Tokens need no escapes, so a search does the work of a JSON parser at a fraction of its cost."""
    start = event.find(opening) + len(opening)
    return event[start : event.find(b'"', start)]


class Subscriber(asyncio.Protocol):
    def __init__(self, board: Board) -> None:
        self.subscribed = False
        self.fault: str | None = None
        self.tokens = 0
        self.completed = 0
        self.last_chunk_at = 0.0
        self.last_completed_at = 0.0
        self.lags_us: list[int] | None = None
        """Set it to a list to collect each token's time from the model to here."""
        self._board = board
        self._reader = hiredis.Reader()
        self._next_token: dict[bytes, int] = {}

    @property
    def pending(self) -> int:
        return len(self._next_token)

    def expect(self, run_ids: Iterable[str]) -> None:
        """Follow these runs. Events of any other, such as a memory job, are passed over."""
        self._next_token.update((CHANNEL_PREFIX + run_id.encode(), 0) for run_id in run_ids)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        command = hiredis.pack_command((b"PSUBSCRIBE", CHANNEL_PREFIX + b"*"))
        cast(asyncio.Transport, transport).write(command)

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail("Redis closed the subscriber's connection")

    def data_received(self, data: bytes) -> None:
        now = time.monotonic()
        self.subscribed = True
        self._reader.feed(data)
        while message := self._reader.gets():
            if message[0] == b"pmessage" and message[2] in self._next_token:
                self._on_event(message[2], message[3], now)
        self._board.received = self.tokens

    def _on_event(self, channel: bytes, event: bytes, now: float) -> None:
        kind = _string_field(event, b'"type":"')
        if kind == b"chunk":
            self.last_chunk_at = now
            self._on_text(channel, _string_field(event, b'"text":"'))
        elif kind == b"completed":
            self.completed += 1
            self.last_completed_at = now
            if self._next_token.pop(channel) != _ANSWERED:
                self._fail(f"completed before its last token: {event[:400]!r}")
        elif kind in (b"failed", b"cancelled", b"reset") or (
            kind == b"tool_result" and b'"error":"' in event
        ):
            self._fail(f"unexpected event: {event[:800]!r}")

    def _on_text(self, channel: bytes, text: bytes) -> None:
        index = self._next_token[channel]
        starts = range(0, len(text), TOKEN_WIDTH)
        for at in starts:
            if index == _ANSWERED or not text.startswith(INDEXES[index % len(INDEXES)], at):
                due = "no more tokens" if index == _ANSWERED else f"token {index:03x}"
                self._fail(f"{channel.decode()}: expected {due}, got {text[at : at + 80]!r}")
                return
            index += 1
        self._next_token[channel] = _ANSWERED if text.endswith(b".") else index
        self.tokens += len(starts)
        if self.lags_us is not None:
            now = clock_us()
            for at in starts:
                emitted = int(text[at + INDEX_WIDTH : at + TOKEN_WIDTH - 1], 16)
                self.lags_us.append((now - emitted) % CLOCK_PERIOD_US)

    def _fail(self, fault: str) -> None:
        self.fault = self.fault or fault
