"""Where a conversation is kept: the protocol, and the implementation that needs no Redis."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic import TypeAdapter
from pydantic_core import from_json

from runlane_schemas.messages import Message, Summary

BYTES_PER_TOKEN = 4
MESSAGES = TypeAdapter(list[Message])


@dataclass(frozen=True, slots=True)
class Page:
    """Stored messages in a row. `start` counts from the conversation's first message ever."""

    start: int = 0
    stored: Sequence[str] = ()

    @property
    def stop(self) -> int:
        return self.start + len(self.stored)

    def messages(self) -> list[Message]:
        return MESSAGES.validate_json(f"[{','.join(self.stored)}]")

    def last(self, max_bytes: int) -> "Page":
        kept = _count_within(reversed(self.stored), max_bytes)
        return Page(self.stop - kept, self.stored[len(self.stored) - kept :])


def _count_within(stored: Iterable[str], max_bytes: int) -> int:
    count = 0
    for each in stored:
        max_bytes -= len(each.encode())
        if max_bytes < 0:
            break
        count += 1
    return count


@dataclass(slots=True)
class Changes:
    """Changes to a conversation, applied together and in this order."""

    clear: bool = False
    messages: list[Message] = field(default_factory=list)
    state: dict[str, str] = field(default_factory=dict)
    """Values as JSON; `null` removes the key."""
    summary: Summary | None = None


class Memory(Protocol):
    """One conversation's history, summary and state."""

    async def read(self, start: int, max_bytes: int) -> Page:
        """Messages from `start` on: as many as fit, and at least one if there is any."""

    async def summary(self) -> Summary: ...

    async def state(self) -> dict[str, Any]: ...

    async def apply(self, changes: Changes) -> None: ...


async def read_all(memory: Memory) -> list[Message]:
    messages: list[Message] = []
    page = Page()
    while (page := await memory.read(page.stop, 1 << 20)).stored:
        messages += page.messages()
    return messages


class InProcessMemory:
    """A conversation held in this process, for unit tests."""

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self._stored = [message.stored() for message in messages]
        self._summary = Summary()
        self._state: dict[str, str] = {}
        self.stored_values: dict[str, str] = {}
        """What `ctx.store` holds, as JSON."""

    @property
    def page(self) -> Page:
        return Page(self._summary.since, self._stored)

    async def read(self, start: int, max_bytes: int) -> Page:
        start = max(start, self._summary.since)
        rest = self._stored[start - self._summary.since :]
        return Page(start, rest[: max(1, _count_within(rest, max_bytes))])

    async def summary(self) -> Summary:
        return self._summary

    async def state(self) -> dict[str, Any]:
        return {key: from_json(value) for key, value in self._state.items() if value != "null"}

    async def apply(self, changes: Changes) -> None:
        if changes.clear:
            self._summary, self._stored = Summary(since=self.page.stop, through=self.page.stop), []
        self._stored += [message.stored() for message in changes.messages]
        self._state |= changes.state
        new, old = changes.summary, self._summary
        if new and new.since == old.since and new.through > old.through:
            self._summary = new
