"""Runs a command on a pseudo-terminal."""

import os
import pty
import select
import signal
import subprocess
import sys
from contextlib import contextmanager

from tests.support.deployment import ROOT


class Screen:
    def __init__(self, process, descriptor):
        self.process, self._descriptor, self._seen = process, descriptor, b""

    def read(self, until=None):
        """Everything written so far, once it holds the text or the command has ended."""
        while until is None or until.encode() not in self._seen:
            assert select.select([self._descriptor], [], [], 30)[0], self._seen
            try:
                data = os.read(self._descriptor, 65536)
            except OSError:  # how Linux says that the other end has closed
                data = b""
            if not data:
                break
            self._seen += data
        return self._seen.decode().replace("\r\n", "\n").replace("\x1b[2m", "").replace("\x1b[0m", "")


def _heed_ctrl_c():
    """A shell starts a background job with SIGINT ignored, and that is inherited."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def terminal(deployment, *arguments):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "runlane", *map(str, arguments)]
    environment = deployment.environment({"COLUMNS": "100"})
    with subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=theirs, stderr=theirs, preexec_fn=_heed_ctrl_c
    ) as process:
        os.close(theirs)
        try:
            yield Screen(process, ours)
        finally:
            process.kill()
            os.close(ours)
