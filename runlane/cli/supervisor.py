"""Keeps several worker processes going, for `runlane worker --processes`."""

import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass

import structlog

from runlane.cli.child import Child

log = structlog.get_logger("runlane")

TICK_SECONDS = 0.05
FIRST_DELAY_SECONDS = 0.25
MAX_DELAY_SECONDS = 30


@dataclass
class _Place:
    """One of the N processes, whichever child fills it."""

    arguments: Sequence[str]
    child: Child | None = None
    due_at: float = 0
    delay_seconds: float = 0
    has_served: bool = False


class Supervisor:
    """Replaces a process that dies. One that exits cleanly was told to, as by Celery's `shutdown`."""

    def __init__(self, arguments_of_each: Sequence[Sequence[str]]) -> None:
        self._places = [_Place(arguments) for arguments in arguments_of_each]
        self._signals: list[int] = []
        self._is_stopping = self._has_failed = self._has_served = False

    def run(self) -> int:
        """Return the exit status, once every process has gone."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, _: self._signals.append(number))
        while self._places:
            if self._signals:
                self._signals.pop()
                self._stop_all()
            # One goes first, so that a mistake that all would meet is reported once.
            for place in self._places[: None if self._has_served or self._is_stopping else 1]:
                self._tend(place)
            time.sleep(TICK_SECONDS)
        return int(self._has_failed)

    def _stop_all(self) -> None:
        self._is_stopping = True
        for place in self._places:
            if place.child:
                place.child.process.terminate()

    def _tend(self, place: _Place) -> None:
        if place.child is None:
            if self._is_stopping:
                self._places.remove(place)
            elif time.monotonic() >= place.due_at:
                place.child = Child(place.arguments)
            return
        child, status = place.child, place.child.process.poll()
        if child.has_started():
            place.has_served = self._has_served = True
        if status is not None:
            place.child = None
            self._after_exit(place, child, status)
            child.stop()

    def _after_exit(self, place: _Place, child: Child, status: int) -> None:
        others_serve = any(each.child and each.child.has_started() for each in self._places)
        if self._is_stopping or status == 0:
            self._has_failed |= status not in (0, -signal.SIGTERM)  # the signal may come during imports
            self._places.remove(place)
        elif child.has_started() or (place.has_served and others_serve):
            self._replace(place, child.process.pid, status)
        else:
            if status < 0:  # otherwise it has said why
                log.error("a worker process was killed as it started", signal=-status)
            self._has_failed = True
            self._stop_all()

    def _replace(self, place: _Place, pid: int, status: int) -> None:
        """Deaths in quick succession double the delay."""
        now = time.monotonic()
        doubled = min(2 * place.delay_seconds, MAX_DELAY_SECONDS) if now - place.due_at < 60 else 0
        place.delay_seconds = doubled or FIRST_DELAY_SECONDS
        place.due_at = now + place.delay_seconds
        log.warning("a worker process died", pid=pid, status=status, restart_seconds=place.delay_seconds)
