"""`runlane dev`."""

import re
import socket
from datetime import date
from typing import Literal
from urllib.request import urlopen

import psutil
import pytest
from pydantic import BaseModel, Field

from runlane import Agent, Client
from runlane.cli import stand_in
from runlane.local_redis import free_port
from runlane.testing import ScriptedModel, run_agent
from tests.cli.test_worker import is_gone
from tests.support.probes import until

MODULE = '''
from runlane import Agent

def version() -> int:
    """Which edit this is."""
    return {}

helper = Agent("helper", tools=[version])
'''


def test_it_starts_everything_reloads_and_survives_a_syntax_error(deploy, tmp_path):
    (module := tmp_path / "mine.py").write_text(MODULE.format(1))
    deployment, port = deploy(), free_port()
    dev = deployment.spawn("dev", str(module), "--port", str(port), redis_url="").wait_until_ready()
    assert "Model: a scripted one" in dev.output
    client = Client(re.search(r"RUNLANE_REDIS_URL=(\S+)", dev.output)[1], namespace=deployment.namespace)
    assert client.send("helper", "version").result(30) == "(scripted) version returned: 1"

    module.write_text("def broken(:")
    until(lambda: "save a file to start it again" in dev.output)
    assert "SyntaxError" in dev.output
    with urlopen(f"http://127.0.0.1:{port}/") as console:
        assert console.headers.get_content_type() == "text/html"

    module.write_text(MODULE.format(2))
    assert client.send("helper", "version").result(60) == "(scripted) version returned: 2"
    children = [each.pid for each in psutil.Process(dev.pid).children()]
    assert dev.stop() == 0
    assert all(map(is_gone, children))


def test_a_port_in_use_is_named_and_the_configured_services_are_used(deploy):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = deploy(model="mine").cli("dev", "examples/shop.py", "--port", port)
    assert result.returncode == 1
    assert f"port {port}" in result.stderr
    assert "(RUNLANE_REDIS_URL)\nModel: mine (RUNLANE_MODEL)\n" in result.stdout


class Part(BaseModel):
    due: date
    parts: list["Part"]
    parent: "Part | None"


class Verdict(BaseModel):
    urgency: int = Field(ge=3)
    team: Literal["billing", "sales"]
    parts: list[Part] = Field(min_length=1)


@pytest.mark.parametrize("output", [Verdict, list[int], bool])
def test_the_scripted_model_fits_any_output(output):
    run = run_agent(Agent("typed", output=output), "hi", model=ScriptedModel(stand_in.reply))
    assert run.output is not None
