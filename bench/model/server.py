"""Answers each request as its prompt scripts: `python -m bench.model.server PORT BOARD_FILE`."""

import asyncio
import functools
import gc
import re
import sys
import time
from pathlib import Path
from typing import cast

import uvloop

from bench.model import wire
from bench.model.board import Board, open_board
from bench.model.script import Script, find_script
from bench.model.ticker import Ticker

_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_tool_call = functools.cache(wire.tool_call)


class _Connection(asyncio.Protocol):
    def __init__(self, board: Board, ticker: Ticker) -> None:
        self._board = board
        self._ticker = ticker
        self._buffer = bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        began = time.monotonic_ns()
        self._buffer += data
        body = self._take_body()
        if body is not None:
            self._transport.write(self._reply(body))
            self._board.answer_ns = time.monotonic_ns() - began

    def _take_body(self) -> bytes | None:
        head_end = self._buffer.find(b"\r\n\r\n")
        if head_end < 0:
            return None
        length = _CONTENT_LENGTH.search(self._buffer, 0, head_end)
        end = head_end + 4 + (int(length[1]) if length else 0)
        if len(self._buffer) < end:
            return None
        body = bytes(self._buffer[head_end + 4 : end])
        del self._buffer[:end]
        return body

    def _reply(self, body: bytes) -> bytes:
        found = find_script(body)
        if found is None:
            return wire.UNSCRIPTED
        script, at = found
        if script.history and body.count(b'"role":', 0, at) <= script.history:
            return wire.refusal(f"the call lacks its {script.history} messages of history")
        if script.tools and (called := body.count(b'"tool_call_id":', at)) < script.tools:
            return _tool_call(called + 1)
        return self._answer(script)

    def _answer(self, script: Script) -> bytes:
        if script.pace:
            self._ticker.add(self._transport, script)
            return wire.OPENING
        self._board.emitted += script.tokens
        return wire.whole_answer(script.tokens)


async def serve(port: int, board: Board) -> None:
    connect = functools.partial(_Connection, board, Ticker(board))
    server = await asyncio.get_running_loop().create_server(connect, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    gc.disable()  # a collection here would show as a contestant's lag
    uvloop.run(serve(int(sys.argv[1]), open_board(Path(sys.argv[2]))))
