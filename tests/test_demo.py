"""`make demo`."""

import subprocess
import sys

from runlane.local_redis import free_port
from runlane.testing import ScriptedModel, serve_model
from tests.support.deployment import ROOT, clean_environment


def demo(**variables):
    command, environment = [sys.executable, "-m", "examples.demo"], clean_environment() | variables
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=90)


def test_it_needs_nothing_but_python(tmp_path):
    result = demo(PATH=str(tmp_path))
    assert result.returncode == 0, result.stderr
    assert "Redis: a private fakeredis" in result.stdout
    assert "Model: a scripted one" in result.stdout
    assert '-> find_order {"order_id":7}' in result.stderr
    assert "Order 7 has shipped, and arrives on Friday.\n" in result.stdout
    assert "You ordered a teapot.\n" in result.stdout
    assert "Its notes:\nThe customer is Ada." in result.stdout


def test_it_uses_the_configured_redis_and_model(redis_server):
    with serve_model(ScriptedModel(lambda request: "from my model")) as url:
        result = demo(RUNLANE_REDIS_URL=redis_server.url, RUNLANE_MODEL="mine", OPENAI_BASE_URL=url)
    assert result.returncode == 0, result.stderr
    assert f":{redis_server.port}/0 (RUNLANE_REDIS_URL)\nModel: mine (RUNLANE_MODEL)\n" in result.stdout
    assert result.stdout.count("from my model\n") == 3


def test_a_redis_that_is_away_is_one_line():
    result = demo(RUNLANE_REDIS_URL=f"redis://127.0.0.1:{free_port()}")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "RUNLANE_REDIS_URL" in result.stderr
