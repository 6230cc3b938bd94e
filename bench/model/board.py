"""Counters in shared memory, through which the benchmark watches and steers the model at no cost."""

import ctypes
import mmap
from pathlib import Path

UNLIMITED = 2**62


class Board(ctypes.Structure):
    """Each field has one writer, so none needs a lock."""

    _fields_ = [
        # Written by the model.
        ("emitted", ctypes.c_int64),  # scripted tokens written
        ("endless", ctypes.c_int64),  # endless streams open
        ("answer_ns", ctypes.c_int64),  # from reading the latest request to writing its reply
        # Written by the benchmark.
        ("received", ctypes.c_int64),  # tokens that have reached the subscriber
        ("backlog", ctypes.c_int64),  # paced streams wait while this many tokens are under way
        ("keep", ctypes.c_int64),  # endless streams beyond this many end
    ]


def open_board(path: Path) -> Board:
    with path.open("r+b") as file:
        return Board.from_buffer(mmap.mmap(file.fileno(), 0))


def create_board(path: Path) -> Board:
    path.write_bytes(bytes(Board(backlog=UNLIMITED, keep=UNLIMITED)))
    return open_board(path)
