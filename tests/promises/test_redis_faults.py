"""Workers and clients carry on through Redis's faults, and apply nothing twice."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from runlane import Agent, Client, Unavailable, UsageError
from runlane.local_redis import LocalRedis, free_port
from runlane.testing import ScriptedModel, call
from tests.support.models import ECHO, first, of_type, text_of
from tests.support.probes import gate, note, until
from tests.support.proxy import Proxy

pytestmark = pytest.mark.real_redis

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")


async def lookup(ctx) -> str:
    note(f"lookup {ctx.run_id}")
    return "found"


async def _answer(request):
    if request.messages[-1].role == "user":
        yield call("lookup")
    else:
        yield "one "
        await gate("rest")
        yield "two"


slow = Agent("slow", model=ScriptedModel(_answer), tools=[lookup], memory=False)
echo = Agent("echo", model=ECHO)


def assert_ran_once(deployment, run, events):
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert [event.type for event in events if event.type != "chunk"] == [
        "started",
        "tool_call",
        "tool_result",
        "completed",
    ]
    assert text_of(events) == "one two"
    assert deployment.notes("lookup") == [f"lookup {run.id}"]


def outage_longer_than_a_lease(server, deployment):
    server.kill()
    for worker in deployment.processes:
        until(lambda worker=worker: worker.logged("lost Redis; trying until it is back"))
    with pytest.raises(subprocess.TimeoutExpired):
        deployment.processes[0].popen.wait(2)
    server.start()


def stall_longer_than_a_lease(server, deployment):
    server.process.send_signal(signal.SIGSTOP)
    with pytest.raises(subprocess.TimeoutExpired):
        deployment.processes[0].popen.wait(2)
    server.process.send_signal(signal.SIGCONT)


def drop_connections(server, deployment):
    for kind in ("normal", "pubsub"):
        deployment.redis.client_kill_filter(_type=kind)


def forget_scripts(server, deployment):
    deployment.redis.script_flush()


@pytest.mark.parametrize(
    "fault", [outage_longer_than_a_lease, stall_longer_than_a_lease, drop_connections, forget_scripts]
)
def test_a_run_and_its_subscriber_carry_on_and_nobody_is_taken_for_dead(deploy, fault):
    with LocalRedis(*DURABLE) as server, ThreadPoolExecutor() as threads:
        deployment = deploy(server.url, lease_seconds=1.5)
        deployment.workers(2)
        run = deployment.client.send("slow", "")
        following = threads.submit(list, run.events())
        first(run, "chunk")
        fault(server, deployment)
        assert deployment.client.send("echo", "back").result() == "you said back"
        deployment.push({"id": "pushed", "agent": "echo", "input": "too"})
        assert deployment.client.get("pushed").result() == "you said too"
        began = deployment.redis.time()[0]
        until(lambda: deployment.redis.time()[0] > began + 2)
        deployment.open("rest")
        assert_ran_once(deployment, run, following.result(60))


def test_a_lost_reply_applies_nothing_twice(deploy, redis_server):
    with Proxy(redis_server.port) as proxy:
        deployment = deploy(proxy.url)
        deployment.open("rest")
        proxy.lose_reply_to += [
            b'"op":"accept"',
            b'"op":"claim"',
            b"tool_call",
            b'\\"chunk\\"',
            b'"op":"finish"',
        ]
        deployment.client.status()
        run = deployment.client.send("slow", "", conversation_id="c")
        deployment.worker()
        assert_ran_once(deployment, run, list(run.events()))
        assert proxy.lose_reply_to == []
        assert len(deployment.client.conversation("c").messages()) == 4
        assert deployment.redis.xlen(deployment.key("results")) == 1


def test_a_subscriber_that_hears_nothing_still_gets_every_event(deploy, redis_server):
    with Proxy(redis_server.port) as proxy, ThreadPoolExecutor() as threads:
        proxy.drops_messages = True
        deployment = deploy()
        deployment.worker()
        run = Client(proxy.url, namespace=deployment.namespace).send("slow", "")
        following, waiting = threads.submit(list, run.events()), threads.submit(run.result)
        until(lambda: deployment.redis.pubsub_numsub(deployment.key(f"run:{run.id}"))[0][1])
        deployment.open("rest")
        assert_ran_once(deployment, run, following.result(60))
        assert waiting.result(60) == "one two"


def test_a_full_redis_refuses_new_requests_and_finishes_accepted_ones(deploy):
    with LocalRedis() as server:
        deployment = deploy(server.url)
        deployment.worker()
        run = deployment.client.send("slow", "")
        first(run, "chunk")
        deployment.redis.config_set("maxmemory", 1)
        for refused in (
            lambda: deployment.client.send("echo", "x"),
            lambda: deployment.client.upload(b"x", "x"),
        ):
            with pytest.raises(Unavailable, match="out of memory") as raised:
                refused()
            assert raised.value.code == "redis_full"
        deployment.open("rest")
        assert_ran_once(deployment, run, list(run.events()))
        deployment.redis.config_set("maxmemory", 0)
        assert deployment.client.send("echo", "room").result() == "you said room"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (("--cluster-enabled", "yes", "--cluster-port", "PORT"), "Cluster"),
        (("--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"), "allkeys-lru"),
        (("--maxmemory", "100mb", "--maxmemory-policy", "volatile-ttl"), "noeviction"),
        (("--requirepass", "secret"), "credentials in RUNLANE_REDIS_URL"),
    ],
)
def test_an_unfit_redis_is_refused_at_start_up_with_the_reason(deploy, options, reason):
    with LocalRedis(*(str(free_port()) if each == "PORT" else each for each in options)) as server:
        done = deploy(server.url).cli("worker", __name__)
    assert done.returncode == 1
    assert reason in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_data_of_another_format_is_left_alone(deploy):
    deployment = deploy()
    deployment.client.send("echo", "")
    assert deployment.redis.hget(deployment.key("meta"), "format") == b"1"
    deployment.redis.hset(deployment.key("meta"), "format", "2")
    assert "has format 2, and this release reads 1" in deployment.cli("worker", __name__).stderr
    with pytest.raises(UsageError, match="format 2"):
        deployment.client.send("echo", "")


def test_tls_and_a_password(deploy, tmp_path):
    certificate, key, port = tmp_path / "certificate.pem", tmp_path / "key.pem", free_port()
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    making = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        key,
        "-out",
        certificate,
        *subject,
    ]
    subprocess.run(making, check=True, capture_output=True)
    tls = [
        "--tls-port",
        port,
        "--tls-cert-file",
        certificate,
        "--tls-key-file",
        key,
        "--tls-auth-clients",
        "no",
    ]
    with LocalRedis("--requirepass", "p@ss/word", *map(str, tls)):
        deployment = deploy(f"rediss://:p%40ss%2Fword@127.0.0.1:{port}/2?ssl_ca_certs={certificate}")
        worker = deployment.worker()
        assert deployment.client.send("echo", "safely").result() == "you said safely"
        assert worker.stop() == 0
        assert "word" not in worker.output
        assert '"error"' not in worker.output
        with pytest.raises(Unavailable, match="certificate"):
            Client(f"rediss://:p%40ss%2Fword@127.0.0.1:{port}/2").status()


def test_sentinel_and_a_failover(deploy, tmp_path):
    port, secured = (
        free_port(),
        ("--requirepass", "secret", "--masterauth", "secret", "--repl-diskless-sync-delay", "0"),
    )
    with LocalRedis(*secured) as primary, LocalRedis(*secured, "--replicaof", "127.0.0.1", str(primary.port)):
        direct = redis.Redis("127.0.0.1", primary.port, password="secret")
        until(lambda: direct.info("replication").get("slave0", {}).get("state") == "online")
        (tmp_path / "sentinel.conf").write_text(
            f"port {port}\nbind 127.0.0.1\nsentinel monitor main 127.0.0.1 {primary.port} 1\n"
            "sentinel auth-pass main secret\nsentinel down-after-milliseconds main 1000\n"
        )
        command = [primary.process.args[0], tmp_path / "sentinel.conf", "--sentinel"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sentinel:
            try:
                next(line for line in sentinel.stdout if "+slave" in line)
                deployment = deploy(
                    f"redis+sentinel://:secret@127.0.0.1:{free_port()},127.0.0.1:{port}/main/1"
                )
                deployment.worker()
                run = deployment.client.send("slow", "")
                first(run, "chunk")
                direct.set("replicated", 1)
                assert direct.wait(1, 10_000) == 1
                primary.kill()
                deployment.open("rest")
                events = list(run.events())
                assert_ran_once(deployment, run, events)
                assert of_type(events, "completed")
            finally:
                sentinel.kill()
