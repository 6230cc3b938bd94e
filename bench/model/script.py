"""What the model and the benchmark agree on: how a prompt scripts an answer, and what a token says."""

import re
import time
from dataclasses import dataclass

SYSTEM_PROMPT = "You are the benchmark's assistant. Answer briefly, and look orders up when asked."
TOOL_NAME = "find_order"
ENDLESS = 0

# A token is its index and its emission time in hex, then a space, or a full stop if it is the last.
INDEXES = [b"%03x" % index for index in range(16**3)]
INDEX_WIDTH = 3
TOKEN_WIDTH = 11
CLOCK_PERIOD_US = 16**7

_OPENING = b'"' + SYSTEM_PROMPT.encode()
_PROMPT = re.compile(rb"script tokens=(\d+) pace=(\d+) tools=(\d+) history=(\d+)")


def clock_us() -> int:
    """A clock that all processes share. It wraps, so take differences modulo `CLOCK_PERIOD_US`."""
    return time.monotonic_ns() // 1000 % CLOCK_PERIOD_US


@dataclass(frozen=True, slots=True)
class Script:
    tokens: int = 1
    """An `ENDLESS` answer goes on until `Board.keep` ends it."""
    pace: int = 0
    """Tokens a second, each in its own write. With 0 the whole answer is one write."""
    tools: int = 0
    """Tool calls before the answer, one for each model call."""
    history: int = 0
    """Earlier messages that the call must carry, so that no contestant can skip them."""

    @property
    def prompt(self) -> str:
        return f"script tokens={self.tokens} pace={self.pace} tools={self.tools} history={self.history}"


def find_script(body: bytes) -> tuple[Script, int] | None:
    """The last script in a request, and its offset.

    A memory job quotes scripts too, so a call counts only if one of its strings opens with our system prompt.
    """
    opening = body.find(_OPENING)
    at = body.rfind(b"script tokens=")
    if opening < 0 or at < 0 or body[opening - 1] == ord("\\"):
        return None
    match = _PROMPT.match(body, at)
    return (Script(*map(int, match.groups())), at) if match else None
