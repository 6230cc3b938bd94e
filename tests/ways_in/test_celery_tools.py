"""Celery's own tools: inspect, control, beat and Flower."""

import json
import subprocess
import sys
from base64 import b64encode
from contextlib import suppress
from urllib.request import urlopen

import pytest

from runlane.local_redis import LocalRedis, free_port
from tests.support.deployment import Deployment, clean_environment
from tests.support.probes import until
from tests.ways_in.conftest import AGENTS
from tests.ways_in.helpers import documented, running, stock_celery

CELERY = (sys.executable, "-m", "celery")
PING = "app.control.ping(timeout=0.5)"


@pytest.fixture(scope="module")
def own_redis():
    """The default namespace cannot share a Redis with other tests."""
    with LocalRedis() as server:
        yield server


@pytest.fixture(scope="module")
def served(own_redis, tmp_path_factory):
    deployment = Deployment(own_redis.url, tmp_path_factory.mktemp("served"), AGENTS, "runlane")
    try:
        deployment.worker()
        yield deployment
    finally:
        deployment.close()


@pytest.fixture(scope="module")
def stock(served):
    with stock_celery(served) as evaluate:
        until(lambda: evaluate(PING))
        yield evaluate


def test_inspect_shows_runs_and_slots_but_no_secret(served, stock):
    run = served.client.send("stalling", "inspected")
    served.wait_for_note("at inspected")
    command = [*CELERY, "-b", served.url, "inspect", "active", "--json"]
    [[task]] = json.loads(subprocess.check_output(command, env=clean_environment())).values()
    assert (task["id"], task["args"]) == (run.id, [{"agent": "stalling"}])
    inspect = "app.control.inspect(limit=1, timeout=20)"
    [stats] = stock(f"{inspect}.stats()").values()
    assert stats["pool"] == {"implementation": "runlane:asyncio", "max-concurrency": 1000, "running": 1}
    assert list(stock(f"{inspect}.registered()").values()) == [["runlane.run"]]
    assert [list(each) for each in stock(f"{inspect}.query_task({run.id!r})").values()] == [[run.id]]
    for method in ("conf", "report", "scheduled", "reserved", "active_queues"):
        [reply] = stock(f"{inspect}.{method}()").values()
        assert "error" not in reply and served.url not in str(reply)
    assert "hostname" not in served.processes[0].output
    run.cancel()


@pytest.mark.parametrize(
    "command",
    [
        "broadcast('revoke_by_stamped_headers', {'headers': {'a': 'b'}}, ",
        "rate_limit('runlane.run', '1/s', ",
        "time_limit('runlane.run', 1, ",
        "add_consumer('other', ",
        "cancel_consumer('runlane:inbox', ",
        "pool_grow(",
    ],
)
def test_a_control_command_that_cannot_work_says_so(stock, command):
    [reply] = stock(f"app.control.{command}reply=True, limit=1, timeout=20)")
    assert "Runlane" in next(iter(reply.values()))["error"]


def _control(body, **fields):
    properties = {"body_encoding": "base64", "delivery_tag": "1", "delivery_info": {}}
    message = {
        "body": b64encode(body).decode(),
        "content-type": "application/json",
        "content-encoding": "utf-8",
    }
    return json.dumps({**message, "headers": {}, "properties": properties, **fields})


def test_junk_on_the_control_channel_stops_nothing(served, stock):
    junk = [
        *(b"junk", b"\xff\xfe", b"7", b"null", b"[]", b"{}", b'{"properties": {}}', b"[" * 100_000),
        *map(
            _control, (b"junk", b"7", b"{}", b'{"method": "nothing"}', b'{"method": "ping", "reply_to": 1}')
        ),
        _control(b'{"method": "revoke", "arguments": {"task_id": [null, {}, "\\ud800"]}}'),
        _control(b"{}", **{"content-type": "application/x-python-serialize"}),
        _control(b"{}", headers={"clock": "x", "compression": "x"}),
    ]
    for message in junk:
        until(lambda message=message: served.redis.publish("/0.celery.pidbox", message))
    until(lambda: stock(PING))
    assert served.client.send("support", "hi").result() == "you said hi"
    assert served.processes[0].is_alive


def test_namespaces_stay_apart_and_shutdown_drains(served, stock, deploy):
    other = deploy(served.url, grace_seconds=30)
    # A service's own Celery settings are often in the environment, and must not redirect the worker.
    elsewhere = f"127.0.0.1:{free_port()}"
    worker = other.worker(
        env={"CELERY_BROKER_URL": f"amqp://{elsewhere}", "CELERY_RESULT_BACKEND": f"redis://{elsewhere}"}
    )
    ours, theirs = (each.client.send("stalling", "apart", id="same") for each in (served, other))
    other.wait_for_note("at apart")
    with stock_celery(other) as other_stock:
        [pong] = until(lambda: other_stock(PING))
        assert f"-{worker.pid}-" in str(pong) and pong not in stock(PING)
        stock("app.control.revoke('same')")
        until(lambda: ours.info().state == "cancelled")
        other_stock("app.control.shutdown()")
    until(lambda: worker.logged("draining"))
    other.open("apart")
    assert (theirs.result(), worker.popen.wait(30)) == ("one two", 0)
    assert served.processes[0].is_alive


def test_the_documented_beat_schedule_starts_runs(served, tmp_path):
    [source] = documented("producers.md", "python", "beat_schedule")
    (tmp_path / "schedule.py").write_text(f"{source}\napp.conf.beat_schedule['digest']['schedule'] = 0.2\n")
    with running(*CELERY, "-A", "schedule", "beat", cwd=tmp_path, env=served.environment()):
        until(lambda: served.client.group("digests").counts().completed >= 2)


def test_flower_shows_workers_and_runs(served, tmp_path):
    port = free_port()

    def api(path):
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/api/{path}", timeout=20) as response:
            return json.load(response)
        return {}

    def state_of(agent):
        run = served.client.send(agent, "for flower")
        list(run.events())
        return lambda: api("tasks").get(run.id, {}).get("state")

    options = ("--address=127.0.0.1", f"--port={port}")
    environment = clean_environment() | {"FLOWER_UNAUTHENTICATED_API": "1"}
    with running(*CELERY, "-b", served.url, "flower", *options, cwd=tmp_path, env=environment):
        [worker] = until(lambda: [each for each in api("workers?refresh=1").values() if "stats" in each])
        assert worker["stats"]["pool"]["max-concurrency"] == 1000
        until(lambda: state_of("support") and api("tasks"))  # Flower has turned events on
        completed, failed = state_of("support"), state_of("broken")
        until(lambda: (completed(), failed()) == ("SUCCESS", "FAILURE"))
        assert "for flower" not in str(api("tasks"))


def test_inspect_answers_after_redis_restarts(served, stock, own_redis):
    own_redis.kill()
    until(lambda: f"Cannot connect to Redis at 127.0.0.1:{own_redis.port}/0" in served.processes[0].output)
    own_redis.start()
    with stock_celery(served) as fresh:
        until(lambda: fresh(PING))
        assert fresh("outcome(send({'agent': 'support', 'input': 'hi'}))") == "you said hi"
