"""The health port: probes and metrics."""

import signal
import socket
import subprocess
import sys
from datetime import UTC, datetime
from urllib.error import HTTPError
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from runlane import Agent, BaseAgent
from runlane.local_redis import LocalRedis, free_port
from tests.support.models import ECHO
from tests.support.probes import blocking_gate, gate, note, until

echo = Agent("echo", model=ECHO)


class Scripted(BaseAgent[str, str]):
    key = "scripted"
    model = ECHO

    async def process(self, input, ctx):
        if input == "fail once":
            await ctx.llm.chat("a b")
            if note(input) == 1:
                raise ValueError
        elif input == "block":
            blocking_gate(input)
        else:
            await gate(input)
        return input


def get(port, path):
    try:
        with urlopen(f"http://127.0.0.1:{port}{path}", timeout=20) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, ""


def metric(port, name, **labels):
    """The sum of the samples that have these labels, or None if there are none."""
    samples = [
        each for family in text_string_to_metric_families(get(port, "/metrics")[1]) for each in family.samples
    ]
    found = [
        each.value
        for each in samples
        if each.name == f"runlane_{name}" and labels.items() <= each.labels.items()
    ]
    return sum(found) if found else None


def test_metrics(deploy):
    deployment, port = deploy(concurrency=1), free_port()
    deployment.worker(f"--health-port={port}")
    client = deployment.client
    assert metric(port, "backlog", agent="echo") == metric(port, "failures_total") == 0

    holding = client.send("scripted", "hold")
    deployment.wait_for_note("at hold")
    waiting = [client.send("echo", "hi", priority=each) for each in ("normal", "normal", "low")]
    client.send("a-producers-typo", "hi")
    list(client.send("echo", "late", expires_at=datetime.now(UTC)).events())
    assert [metric(port, "backlog", priority=each) for each in ("normal", "low")] == [2, 1]
    assert metric(port, "backlog_age_seconds", agent="echo") > 0
    assert (metric(port, "slots"), metric(port, "slots_used"), metric(port, "workers")) == (1, 1, 1)
    holding.cancel()
    tokens = sum(list(run.events())[-1].usage.output_tokens for run in waiting)
    assert metric(port, "tokens_total", agent="echo", model="scripted", kind="output") == tokens > 0
    assert (
        metric(port, "first_chunk_seconds_count") == metric(port, "attempts_total", outcome="completed") == 3
    )

    list(client.send("scripted", "fail once", group="g").events())
    spent = metric(port, "tokens_total")
    client.group("g").retry_failed()
    assert client.group("g").wait().completed == 1
    assert metric(port, "tokens_total") == spent  # the retry inherited the model call
    assert metric(port, "attempts_total", agent="scripted", outcome="failed", code="agent_error") == 1
    assert [metric(port, "failures_total", code=code) for code in ("expired", "agent_error")] == [1, 1]


def test_probes_through_a_blocked_loop_an_outage_and_a_drain(deploy):
    with LocalRedis("--appendonly", "yes") as server:
        deployment, port = deploy(server.url, grace_seconds=60), free_port()
        worker = deployment.worker(f"--health-port={port}")

        def probes():
            return get(port, "/healthz")[0], get(port, "/readyz")[0]

        with (
            socket.create_connection(("127.0.0.1", port)),
            socket.create_connection(("127.0.0.1", port)) as rude,
        ):
            rude.sendall(b"\xff junk\r\n\r\n")
            assert (probes(), get(port, "/other")[0]) == ((200, 200), 404)

        blocked = deployment.client.send("scripted", "block")
        deployment.wait_for_note("at block")
        assert probes() == (200, 200)
        assert metric(port, "loop_blocked_seconds") is not None
        deployment.open("block")
        blocked.result()

        server.kill()
        until(lambda: probes() == (200, 503))
        assert (metric(port, "store_up"), metric(port, "backlog")) == (0, None)
        server.start()
        until(lambda: probes() == (200, 200))

        deployment.client.send("scripted", "drain")
        deployment.wait_for_note("at drain")
        worker.signal(signal.SIGTERM)
        until(lambda: probes() == (200, 503))
        deployment.open("drain")
        assert worker.popen.wait(30) == 0


def test_a_port_in_use_is_one_line(deploy):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = deploy().cli("worker", __name__, "--health-port", port)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(f"Error: --health-port: cannot listen on port {port}")


EXTRAS = """
import sys
import pytest
from runlane_workers.services import services_for
from runlane_workers.settings import Settings

assert services_for(Settings(), None) == []
optional = {"prometheus_client", "runlane_workers.tracing", "runlane_workers.broker_intake"}
assert not optional & set(sys.modules)
sys.modules.update(prometheus_client=None, opentelemetry=None)  # redis itself loads the second
with pytest.raises(Exception, match=r"--health-port needs an extra: .*runlane.metrics"):
    services_for(Settings(), 9000)
with pytest.raises(Exception, match=r"RUNLANE_TRACING needs an extra: .*runlane.otel"):
    services_for(Settings(tracing=True), None)
"""


def test_extras_load_only_when_asked_for_and_are_named_when_missing():
    subprocess.run([sys.executable, "-c", EXTRAS], check=True)
