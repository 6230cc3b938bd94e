"""Faults to plant in the workers, to show that the checker would notice them."""

from runlane_agents.journal import Journal
from runlane_workers import host


def _forget_the_journal():
    read_run = host._read_run
    host._read_run = lambda claimed: read_run(claimed | {"journal": None})


def _never_reset():
    Journal.reset = lambda *_: None


FAULTS = {"forget-the-journal": _forget_the_journal, "never-reset": _never_reset}


def plant(name):
    if name:
        FAULTS[name]()
