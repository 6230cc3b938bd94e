"""One timer that writes the tokens of every paced stream."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field

from bench.model import wire
from bench.model.board import Board
from bench.model.script import ENDLESS, Script

TICK_SECONDS = 0.002
CATCH_UP_TOKENS = 5  # how far a stream may run ahead of its pace after this process was kept waiting


@dataclass(slots=True)
class _Stream:
    transport: asyncio.Transport
    tokens: int
    sent: int = 0
    ended: bool = False


@dataclass(slots=True)
class _Ring:
    """The streams of one pace. They take turns, which spreads their tokens evenly over time."""

    streams: deque[_Stream] = field(default_factory=deque)
    due: float = 0.0


class Ticker:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._rings: dict[int, _Ring] = {}
        self._endless: list[_Stream] = []

    def add(self, transport: asyncio.Transport, script: Script) -> None:
        if not self._rings:
            self._schedule(time.monotonic())
        stream = _Stream(transport, script.tokens)
        self._rings.setdefault(script.pace, _Ring()).streams.append(stream)
        if script.tokens == ENDLESS:
            self._endless.append(stream)

    def _schedule(self, now: float) -> None:
        # Sleeping while tokens are overdue would cap the load with the core still partly idle.
        overdue = any(ring.due >= 1 for ring in self._rings.values())
        asyncio.get_running_loop().call_later(0 if overdue else TICK_SECONDS, self._tick, now)

    def _tick(self, previous: float) -> None:
        now = time.monotonic()
        while len(self._endless) > self._board.keep:
            self._end(self._endless.pop())
        self._board.endless = len(self._endless)
        for pace, ring in list(self._rings.items()):
            self._turn(ring, self._take_due(ring, (now - previous) * pace))
            if not ring.streams:
                del self._rings[pace]
        if self._rings:
            self._schedule(now)

    def _take_due(self, ring: _Ring, tokens_each: float) -> int:
        board, size = self._board, len(ring.streams)
        room = max(0, board.backlog - (board.emitted - board.received))
        ring.due = min(ring.due + tokens_each * size, CATCH_UP_TOKENS * size, room)
        # One token a stream at most, since the loop would join two into one write.
        count = min(int(ring.due), size)
        ring.due -= count
        return count

    def _turn(self, ring: _Ring, count: int) -> None:
        streams, tail, written = ring.streams, wire.token_tail(), 0
        for _ in range(count):
            stream = streams.popleft()
            if stream.ended or stream.transport.is_closing():
                continue
            if stream.sent + 1 == stream.tokens:
                self._end(stream)
                continue
            stream.transport.write(wire.token_head(stream.sent) + tail)
            stream.sent += 1
            written += 1
            streams.append(stream)
        self._board.emitted += written

    def _end(self, stream: _Stream) -> None:
        stream.ended = True
        if not stream.transport.is_closing():
            stream.transport.write(wire.token_head(stream.sent) + wire.token_tail(last=True) + wire.ENDING)
            self._board.emitted += 1
