"""A worker as another process's child, and the socket that ties the two together.

The child writes a byte to it once it has started. It sees the socket close when the parent dies, however
that happens, and then stops too.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

LEAVE_SECONDS = 10


class Child:
    def __init__(self, arguments: Sequence[str]) -> None:
        self._socket, theirs = socket.socketpair()
        self._has_started = False
        with theirs:
            command = [sys.executable, "-P", "-m", "runlane", "worker", "--lifeline", str(theirs.fileno())]
            # In a session of its own: a terminal's Ctrl-C, with ours on top, would cut the grace short.
            self.process = subprocess.Popen(
                [*command, *arguments], pass_fds=[theirs.fileno()], start_new_session=True
            )

    def has_started(self, wait_seconds: float | None = 0) -> bool:
        """Whether it got through its start-up checks. Waiting ends early if it exits."""
        if not self._has_started and select.select([self._socket], [], [], wait_seconds)[0]:
            self._has_started = bool(self._socket.recv(1))
        return self._has_started

    def stop(self) -> None:
        """Let it drain, if it is still there, and wait until it has gone."""
        self._socket.close()
        self.process.wait()


class Lifeline:
    """The child's end."""

    def __init__(self, descriptor: int, grace_seconds: float) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        threading.Thread(target=self._follow_parent, args=[grace_seconds], daemon=True).start()

    def report_start(self) -> None:
        with suppress(ConnectionError):
            self._socket.send(b"!")

    def _follow_parent(self, grace_seconds: float) -> None:
        with suppress(ConnectionError):
            self._socket.recv(1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(grace_seconds + LEAVE_SECONDS)
        os._exit(1)  # it is stuck, and nobody is left to kill it
