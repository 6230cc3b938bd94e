"""A private Redis on a free loopback port, for `runlane dev`, the demo and tests."""

import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from random import SystemRandom
from typing import Self

from runlane_schemas.errors import UsageError

START_SECONDS = 30
_FAKEREDIS = "import sys, fakeredis; fakeredis.TcpFakeServer(('127.0.0.1', int(sys.argv[1]))).serve_forever()"


def free_port() -> int:
    """One below the range that outgoing connections draw from, so that it stays free during a restart."""
    while True:
        port = SystemRandom().randrange(10_000, 32_768)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def redis_program() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


class LocalRedis:
    """`redis-server` or `valkey-server` from PATH, given `options`; failing those, fakeredis's TCP server."""

    def __init__(self, *options: str, port: int | None = None) -> None:
        self.port = port or free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._directory = tempfile.TemporaryDirectory(prefix="runlane-redis-")
        if program := redis_program():
            self.kind = Path(program).name
            self._command = [program, "--port", str(self.port), "--bind", "127.0.0.1", "--save", "", *options]
        elif find_spec("fakeredis"):
            self.kind, self._command = "fakeredis", [sys.executable, "-c", _FAKEREDIS, str(self.port)]
        else:
            raise UsageError(
                "no Redis: set RUNLANE_REDIS_URL, install redis-server, or install 'runlane[dev]'"
            )

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()
        self._directory.cleanup()

    def start(self) -> None:
        """Return once it accepts connections. After `kill`, it starts on the same port and files."""
        log = Path(self._directory.name, "log")
        with log.open("wb") as output:
            # In a session of its own, so that Ctrl-C lets workers leave before it goes.
            self.process = subprocess.Popen(
                self._command, cwd=log.parent, stdout=output, stderr=output, start_new_session=True
            )
        self._watchdog = _kill_when_we_die(self.process.pid)
        give_up_at = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < give_up_at:
            if is_listening(self.port):
                return
            time.sleep(0.01)
        self.kill()
        raise UsageError(f"{self.kind} did not start: {log.read_text()[-500:]}")

    def kill(self) -> None:
        with self._watchdog:
            self._watchdog.kill()
        self.process.kill()
        self.process.wait()


def _kill_when_we_die(pid: int) -> "subprocess.Popen[bytes]":
    """A shell that waits for its input to close, which even SIGKILL of this process does."""
    command = ["/bin/sh", "-c", f"read _; kill -9 {pid}"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)
