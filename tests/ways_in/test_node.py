"""The Node.js example, installed and run as its README says."""

import shutil
import subprocess
from subprocess import PIPE

import pytest

from tests.support.deployment import ROOT
from tests.support.needs import missing
from tests.ways_in.helpers import running
from tests.ways_in.relay import Relay


@pytest.fixture(scope="module")
def ask(served, tmp_path_factory):
    if not shutil.which("node") or not shutil.which("npm"):
        missing("node and npm")
    copy = shutil.copytree(ROOT / "examples" / "node", tmp_path_factory.mktemp("node") / "example")
    subprocess.run(["npm", "install", "--no-audit", "--no-fund"], cwd=copy, check=True)

    def start(*arguments, **settings):
        environment = served.environment(**settings)
        return running("node", "ask.js", *arguments, cwd=copy, env=environment, stdout=PIPE, stderr=PIPE)

    return start


def test_it_follows_through_a_lost_connection_and_resumes_in_another_process(served, ask, redis_server):
    with (
        Relay(redis_server.port) as relay,
        ask("stalling", "node", redis_url=f"redis://127.0.0.1:{relay.port}") as node,
    ):
        run_id = node.stderr.readline().split()[1]
        assert node.stdout.read(4) == "one "
        relay.cut()
        served.open("node")
        assert (node.stdout.read(), node.wait()) == ('two\ncompleted: "one two"\n', 0)
    with ask("--resume", run_id, "2") as node:
        assert node.stdout.read() == 'two\ncompleted: "one two"\n'


def test_it_reports_a_failure(ask):
    with ask("broken", "no") as node:
        assert "failed: agent_error: ValueError: no" in node.stderr.read()
        assert node.wait() == 1
