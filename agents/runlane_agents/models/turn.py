"""One model turn, put together from a stream of JSON events."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from runlane_agents.models.base import Delta, Finish, FinishReason, Thought
from runlane_agents.models.calls import Json
from runlane_agents.models.faults import Faults
from runlane_agents.models.sse import EventParser

WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError)


class Turn(ABC):
    """A protocol's subclass reads each event into `text`, `thoughts` and `reason`, and builds the `Finish`.

    `key` is where the client keeps its provider data. It names the model too, because signed reasoning
    is valid only for the model that wrote it.
    """

    def __init__(self, key: str, faults: Faults) -> None:
        self.key, self.faults = key, faults
        self.text: list[str] = []
        """Not yet passed on. An empty string marks progress that has no text."""
        self.thoughts: list[str] = []
        self.reason: FinishReason | None = None
        self.ended = False
        """The protocol's last event has come."""
        self._parser = EventParser()

    @abstractmethod
    def read(self, event: Json) -> None: ...

    @abstractmethod
    def result(self, reason: FinishReason) -> Finish: ...

    def feed(self, data: bytes) -> Iterator[Delta]:
        """The deltas in one read from the network, joined so that a busy worker does less for each token."""
        try:
            try:
                for name, payload in self._parser.feed(data):
                    self._read_payload(name, payload)
            finally:  # Text that came before an error is passed on before it, however reads were split.
                yield from self.take()
        except WRONG_SHAPE as error:
            raise self._unreadable(error) from error

    def take(self) -> list[Delta]:
        deltas: list[Delta] = []
        if self.thoughts:
            deltas.append(Thought("".join(self.thoughts)))
            self.thoughts.clear()
        if self.text:
            deltas.append("".join(self.text))
            self.text.clear()
        return deltas

    def finish(self) -> list[Delta]:
        """The last deltas, once the body has ended."""
        deltas = [] if self.ended else list(self.feed(b"\n\n"))  # The last event may lack its blank line.
        if self.reason is None:
            raise self.faults.broken("the stream ended before the model finished")
        try:
            return [*deltas, self.result(self.reason)]
        except WRONG_SHAPE as error:
            raise self._unreadable(error) from error

    def _read_payload(self, name: bytes, payload: bytes) -> None:
        if name == b"error":
            raise self.faults.reported(payload)
        if payload.startswith(b"[DONE]"):
            self.ended = True
        elif name != b"ping":
            event = _parse(payload)
            if type(event) is not dict or event.get("error") or event.get("object") == "error":
                raise self.faults.reported(event)
            self.read(event)

    def _unreadable(self, error: Exception) -> Exception:
        return self.faults.broken(f"the server sent an event that cannot be read ({type(error).__name__})")


def _parse(payload: bytes) -> Any:
    try:
        return from_json(payload)
    except ValueError:
        # A token may end inside a character. Such text cannot be stored, so its broken half is replaced.
        lenient = json.loads(payload.decode(errors="replace"))
        return from_json(json.dumps(lenient, ensure_ascii=False).encode(errors="replace"))
