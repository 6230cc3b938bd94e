"""`runlane worker`: start-up errors, and the supervisor of `--processes`."""

import os
import signal
import socket
from urllib.request import urlopen

import psutil
import pytest

from runlane.local_redis import free_port
from tests.cli.conftest import AGENTS
from tests.support.probes import until


def ready_pids(supervisor, count):
    until(lambda: len(supervisor.logged("worker ready")) >= count or not supervisor.is_alive, timeout=60)
    return [int(line["worker"].split("-")[-2]) for line in supervisor.logged("worker ready")]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def two_free_ports():
    while True:
        port = free_port()
        with socket.socket() as probe:
            if port < 65535 and probe.connect_ex(("127.0.0.1", port + 1)):
                return port


def test_no_redis_is_one_line_however_many_processes(deploy):
    result = deploy(f"redis://127.0.0.1:{free_port()}").cli("worker", AGENTS, "--processes", 3)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "RUNLANE_REDIS_URL" in result.stderr


def test_no_model_is_one_line(deploy):
    result = deploy(log_level="error").cli("worker", "examples/shop.py")
    assert result.returncode == 1
    assert result.stderr.startswith("Error: agent 'support' has no model: set RUNLANE_MODEL")
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("module", ["no.such.module", "elsewhere/json.py", ".relative"])
def test_a_missing_module_is_named(module, monkeypatch):
    from runlane import UsageError
    from runlane.cli.serving import load_module

    monkeypatch.setattr("sys.path", [])
    with pytest.raises(UsageError, match="there is no module"):
        load_module(module)


def test_one_signal_drains_and_a_second_hurries(deploy):
    deployment = deploy(grace_seconds=100)
    supervisor = deployment.spawn("worker", AGENTS, "--processes", "2", "--concurrency", "7")
    pids = ready_pids(supervisor, 2)
    assert [each.slots for each in deployment.client.status().workers] == [7, 7]
    assert os.getpgid(supervisor.pid) not in map(os.getpgid, pids)  # so a terminal's Ctrl-C misses them
    finishing, endless = (deployment.client.send("stalling", name) for name in ("finishing", "endless"))
    until(lambda: len(deployment.notes("at ")) == 2)
    supervisor.signal(signal.SIGINT)
    until(lambda: len(supervisor.logged("draining")) == 2)
    deployment.open("finishing")
    assert finishing.result(30) == "one two"
    assert supervisor.stop() == 0
    assert all(map(is_gone, pids))
    assert endless.info().state == "queued"


def test_a_dead_process_is_replaced_and_none_outlives_the_supervisor(deploy):
    deployment, port = deploy(), two_free_ports()
    supervisor = deployment.spawn("worker", AGENTS, "--processes", "2", "--health-port", str(port))
    victim = ready_pids(supervisor, 2)[1]
    os.kill(victim, signal.SIGKILL)
    pids = ready_pids(supervisor, 3)
    assert [line["pid"] for line in supervisor.logged("a worker process died")] == [victim]
    for each in (port, port + 1):
        with urlopen(f"http://127.0.0.1:{each}/readyz") as response:
            assert response.status == 200
    supervisor.kill()
    until(lambda: all(map(is_gone, pids)))
    assert len(supervisor.logged("worker stopped")) == 2
