"""Types reach the caller."""

import subprocess
import sys

import pytest

from tests.support.deployment import ROOT


@pytest.mark.timeout(300)
def test_mypy_infers_inputs_and_results():
    command = [sys.executable, "-m", "mypy", "tests/agents/typed_usage.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
