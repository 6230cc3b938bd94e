import subprocess
import sys

from tests.cli.test_worker import is_gone
from tests.support.probes import until


def test_a_private_redis_goes_when_its_owner_is_killed(tmp_path):
    code = "from runlane.local_redis import *; r = LocalRedis(); r.start(); print(r.process.pid); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-uc", f"import tempfile; tempfile.tempdir = {str(tmp_path)!r}; {code}"]
    with subprocess.Popen(command, **pipes) as owner:
        pid = int(owner.stdout.readline())
        owner.kill()
    until(lambda: is_gone(pid))
