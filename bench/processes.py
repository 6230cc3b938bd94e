"""Child processes: pinned to a core, measured, and always stopped."""

import contextlib
import os
import resource
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from bench.errors import BenchError

_ROOT = Path(__file__).parent.parent
_CORES = sorted(os.sched_getaffinity(0))
BENCH_CORE, WORKER_CORE = _CORES[0], _CORES[-1]


def prepare_driver() -> None:
    """Pin this process to the benchmark's core, and allow it and its children thousands of sockets."""
    os.sched_setaffinity(0, {BENCH_CORE})
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _cpu_clock(pid: int) -> int:
    """Linux's id for a process's CPU clock. psutil's figures move in steps of 10 ms, which is too coarse."""
    return ~pid << 3 | 2


def clean_environment() -> dict[str, str]:
    """The caller's settings could send load to a real server, or change what is measured."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("RUNLANE_", "OPENAI_", "CELERY_")) and not name.upper().endswith("_PROXY")
    }


class Process:
    """A command and its children, with their output in a log file."""

    def __init__(
        self, command: Sequence[str], log: Path, core: int = BENCH_CORE, env: Mapping[str, str] | None = None
    ) -> None:
        self._log = log
        with log.open("wb") as output:
            self._popen = subprocess.Popen(
                command,
                cwd=_ROOT,
                env={**clean_environment(), **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
                preexec_fn=lambda: os.sched_setaffinity(0, {core}),
            )
        self.pid = self._popen.pid

    def check(self) -> None:
        if self._popen.poll() is not None:
            raise BenchError(f"{self._log.stem} exited with {self._popen.returncode}\n{self.log_tail()}")

    def log_tail(self) -> str:
        return "\n".join(self._log.read_text(errors="replace").splitlines()[-25:])

    def cpu_seconds(self) -> float:
        return sum(time.clock_gettime(_cpu_clock(member.pid)) for member in self._family())

    def memory_bytes(self) -> int:
        """Resident memory. Pages that the others share with the largest process count once."""
        *others, largest = sorted((each.memory_full_info() for each in self._family()), key=lambda m: m.rss)
        return int(largest.rss + sum(other.uss for other in others))

    def stop(self, how: signal.Signals) -> None:
        self._popen.send_signal(how)
        self._popen.wait(timeout=30)

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self._popen.wait()

    def _family(self) -> list[psutil.Process]:
        self.check()
        parent = psutil.Process(self.pid)
        return [parent, *parent.children(recursive=True)]
