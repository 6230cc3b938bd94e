"""Shares a worker's slots between normal runs, low ones, and those that were present at crashes."""

import math
import time

from runlane_workers.host import RedisHost

# More at once would keep the loop from the chunks of runs that are already streaming.
MAX_CLAIM = 32
MAX_SUSPECTS = 32
SUSPECT_AT, ISOLATED_AT = 2, 3  # crashes; runs.lua sorts runs into queues by the same counts
# While normal runs are about, low ones start one at a time and with gaps, so that the loop stays quick.
QUIET_SECONDS, LOW_GAP_SECONDS = 60, 0.001


class Slots:
    """A run that kills its worker ends up the only one of its kind there, so it takes no other with it."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.used = 0
        self._low = 0
        self._low_reserve = max(1, total // 10) if total > 1 else 0
        self._low_cap = max(1, total * 3 // 4)
        self._suspects: set[RedisHost] = set()
        self._children: set[RedisHost] = set()
        self.lenders: set[RedisHost] = set()
        self._claims = self._new_normal = 0
        self._normal_at = self._low_at = -math.inf

    def fill(self, held: RedisHost) -> None:
        self.used += 1
        if held.run.assignment.priority == "low":
            self._low, self._low_at = self._low + 1, time.monotonic()
        else:
            self._new_normal, self._normal_at = self._new_normal + 1, time.monotonic()
        if held.crashes >= SUSPECT_AT:
            self._suspects.add(held)
        if held.run.assignment.kind == "child":
            self._children.add(held)

    def free(self, held: RedisHost) -> None:
        self.used -= 1
        self._low -= held.run.assignment.priority == "low"
        for each in (self._suspects, self._children, self.lenders):
            each.discard(held)

    def lend(self, held: RedisHost, is_lending: bool) -> None:
        """A run that rests in memory until its children end must not keep them from a slot."""
        (self.lenders.add if is_lending else self.lenders.discard)(held)

    def lent(self) -> int:
        """How many children may be taken whatever else is full."""
        if not self.lenders:
            return 0
        unserved = len(self.lenders) - len(self._children - self.lenders)
        return max(0, min(unserved, self.total - self.used + len(self.lenders), MAX_CLAIM))

    def room(self) -> int:
        return max(0, min(self.total - self.used, MAX_CLAIM))

    def wants(self) -> list[tuple[str, int]]:
        """The most to take of each class, in the order to take them."""
        self._claims += 1
        isolated = sum(held.crashes >= ISOLATED_AT for held in self._suspects)
        suspects = sum(held.crashes == SUSPECT_AT for held in self._suspects)
        # A single slot cannot be shared at once, so it is shared over time.
        reserve = self._low_reserve or self._claims % 10 == 0
        low = min(self._low_cap - self._low, self._low_allowance())
        first = min(max(0, reserve - self._low), MAX_CLAIM // 8, low)
        self._new_normal = 0
        return [
            ("isolated", 1 - isolated),
            ("suspect", MAX_SUSPECTS - suspects),
            ("low", first),
            ("normal", MAX_CLAIM),
            ("low", low - first),
        ]

    def has_room_for_low(self) -> bool:
        return self.room() > 0 and self._low < self._low_cap

    def _low_allowance(self) -> int:
        now = time.monotonic()
        if now - self._normal_at > QUIET_SECONDS:
            return MAX_CLAIM
        # A busy worker is not quick anyway, so there low runs keep a share. Timers may fire a little early.
        return max(self._new_normal // 4, int(now - self._low_at >= LOW_GAP_SECONDS / 2))
