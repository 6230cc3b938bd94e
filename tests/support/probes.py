"""Lets agents in a worker process tell a test what they did, and wait for its say-so."""

import asyncio
import os
import time
from pathlib import Path


def until(condition, timeout=30):
    """Return the condition's value once it is true."""
    give_up_at = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up_at, f"still not true after {timeout} s: {condition}"
        time.sleep(0.01)
    return value


def _path(name):
    return Path(os.environ["PROBE_DIRECTORY"], name)


def note(text):
    """Read back with `Deployment.notes`. Returns how many times this text has now been noted."""
    with _path("notes").open("a") as notes:
        notes.write(f"{text}\n")
    return _path("notes").read_text().splitlines().count(text)


async def gate(name):
    """Notes `at <name>`, then waits until `Deployment.open(name)`."""
    note(f"at {name}")
    while not _path(f"gate-{name}").exists():
        await asyncio.sleep(0.01)


def blocking_gate(name):
    note(f"at {name}")
    until(_path(f"gate-{name}").exists, timeout=100)
