"""Exit statuses. Click's own are 1, for a command that could not be done, and 2, for a wrong command line."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    RUN_FAILED = 3
    RUN_CANCELLED = 4
    INTERRUPTED = 130
    CLOSED_PIPE = 141
