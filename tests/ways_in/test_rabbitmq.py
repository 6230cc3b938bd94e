"""Requests and commands through a real RabbitMQ."""

import json
import signal
import subprocess
import sys

import pytest
from amqp import Message

from runlane import RunFailed
from runlane.local_redis import LocalRedis
from runlane_schemas.errors import UsageError
from runlane_workers.broker_intake import Broker
from tests.support.probes import until
from tests.ways_in.helpers import documented, result_of, stock_celery
from tests.ways_in.rabbit import PASSWORD, Rabbit
from tests.ways_in.relay import Relay

READING = "reading the broker's queue"
STANDING_BY = "standing by, as the broker's queue has a reader"
CANNOT = "cannot use the broker; trying until it works"
HI = {"agent": "support", "input": "hi"}


@pytest.fixture(scope="module")
def rabbit(tmp_path_factory):
    with Rabbit(tmp_path_factory.mktemp("rabbit")) as server:
        yield server


@pytest.fixture
def channel(rabbit):
    with rabbit.channel() as channel:
        yield channel


def publish(channel, deployment, *messages, **arguments):
    """As a producer in any language would: declare a durable queue, and publish to it."""
    channel.queue_declare(deployment.key("inbox"), durable=True, auto_delete=False, arguments=arguments)
    for each in messages:
        message = each if isinstance(each, Message) else Message(json.dumps(each).encode())
        channel.basic_publish(message, routing_key=deployment.key("inbox"))


def left_in_queue(channel, deployment):
    """Counted once no worker reads, when whatever was unacknowledged is back."""
    until(lambda: channel.queue_declare(deployment.key("inbox"), passive=True).consumer_count == 0)
    return channel.queue_declare(deployment.key("inbox"), passive=True).message_count


def turns(numbers):
    return [{"id": n, "agent": "noting", "input": str(n), "conversation_id": "c"} for n in numbers]


class Unreadable(Message):
    """Its `message_id` is not UTF-8."""

    def _serialize_properties(self):
        return b"\x00\x80\x02\xff\xfe"


def test_json_celery_tasks_commands_and_junk(deploy, rabbit, channel):
    deployment = deploy(intake_url=rabbit.url)
    worker = deployment.worker()
    until(lambda: worker.logged(READING))  # so that producers declare the queue that the worker made
    junk = [
        *map(Message, (b"", b"\xff\xfe", b"[" * 500, b"x" * 9_000_000)),
        Message(b"{", content_encoding="utf-8", application_headers={"compression": "x"}),
        Message(b"[]", application_headers={"task": 7, "id": {"a": b"\xff"}}),
        Unreadable(b"junk"),
        {"op": "cancel", "run_id": "nothing"},
    ]
    stalls = {"id": "stalls", "agent": "stalling", "input": "x"}
    last = Unreadable(json.dumps(HI | {"id": "last"}).encode())
    publish(channel, deployment, *junk, stalls, {"op": "cancel", "run_id": "stalls"}, last)
    assert result_of(deployment, "last") == "you said hi"
    assert deployment.client.get("stalls").info().state == "cancelled"
    assert len(deployment.client.dead_letters()) == len(junk)

    publish(channel, deployment, Message(b'{"agent": "support"}', message_id="bad"))
    with pytest.raises(RunFailed, match="input: Field required"):
        result_of(deployment, "bad")
    with stock_celery(deployment, rabbit.url) as stock:
        assert stock(f"outcome(send({HI}, countdown=0.1))") == "you said hi"
        assert "link is not supported" in stock(f"outcome(send({HI}, link=task({HI})))")
    assert not worker.logged(CANNOT)
    assert (worker.stop(), left_in_queue(channel, deployment)) == (0, 0)


def test_dead_letters_can_be_sent_again(deploy, rabbit, channel):
    deployment = deploy(intake_url=rabbit.url)
    deployment.worker()
    busy = deployment.client.send("stalling", "busy", conversation_id="c")
    request = HI | {"conversation_id": "c", "on_busy": "reject"}
    publish(channel, deployment, request)
    with stock_celery(deployment, rabbit.url) as stock:
        assert "busy" in stock(f"outcome(send({request}))")
    busy.cancel()
    letters = deployment.client.dead_letters()
    assert [result_of(deployment, deployment.client.requeue(each.id)) for each in letters] == [
        "you said hi"
    ] * 2


@pytest.mark.parametrize("arguments", [{}, {"x-queue-type": "quorum"}])
def test_order_holds_across_workers_and_a_crash_of_the_reader(deploy, rabbit, channel, arguments):
    deployment = deploy(intake_url=rabbit.url, lease_seconds=1)
    publish(channel, deployment, **arguments)
    workers = deployment.workers(2)
    until(lambda: all(each.logged(READING) or each.logged(STANDING_BY) for each in workers))
    [reader] = [each for each in workers if each.logged(READING)]
    publish(channel, deployment, *turns(range(100)), **arguments)
    result_of(deployment, 99)
    reader.signal(signal.SIGSTOP)  # it dies holding messages
    publish(channel, deployment, *turns(range(100, 300)), **arguments)
    reader.kill()
    result_of(deployment, 299)
    assert deployment.notes() == [str(n) for n in range(300)]


def test_a_lost_acknowledgement_makes_no_second_run(deploy, rabbit, channel):
    with Relay(rabbit.port) as relay:
        deployment = deploy(intake_url=rabbit.url.replace(str(rabbit.port), str(relay.port)))
        worker = deployment.worker()
        until(lambda: worker.logged(READING))
        relay.is_mute = True
        named = [
            Message(json.dumps({"agent": "noting", "input": name}).encode(), message_id=name)
            for name in ("plain", "<not an id>")
        ]
        publish(channel, deployment, *named, {"agent": "noting", "input": "nameless"}, *turns([1]))
        result_of(deployment, 1)
        relay.cut()
        publish(channel, deployment, *turns([2]))
        result_of(deployment, 2)
        deployment.wait_until_idle()
        assert sorted(deployment.notes()) == ["1", "2", "<not an id>", "nameless", "nameless", "plain"]
        assert worker.logged(CANNOT) and PASSWORD not in worker.output


def test_a_deleted_queue_is_made_again_and_a_draining_worker_takes_nothing(deploy, rabbit, channel):
    deployment = deploy(intake_url=rabbit.url, grace_seconds=60)
    worker = deployment.worker()
    until(lambda: worker.logged(READING))
    channel.queue_delete(deployment.key("inbox"))
    publish(channel, deployment, {"agent": "stalling", "input": "drain"})
    deployment.wait_for_note("at drain")
    worker.signal(signal.SIGTERM)
    assert left_in_queue(channel, deployment) == 0
    publish(channel, deployment, HI)
    deployment.open("drain")
    assert (worker.popen.wait(30), left_in_queue(channel, deployment)) == (0, 1)


@pytest.mark.real_redis
def test_messages_stay_with_the_broker_while_redis_is_full_or_away(deploy, rabbit, channel):
    with LocalRedis("--appendonly", "yes") as server:
        deployment = deploy(server.url, intake_url=rabbit.url)
        worker = deployment.worker()
        deployment.redis.config_set("maxmemory", 1)
        stalls = {"id": "stalls", "agent": "stalling", "input": "x"}
        publish(channel, deployment, stalls, {"op": "cancel", "run_id": "stalls"}, *turns(range(3)))
        until(lambda: worker.logged("leaving messages with the broker"))
        assert deployment.client.runs() == []
        deployment.redis.config_set("maxmemory", 0)
        result_of(deployment, 2)
        assert deployment.client.get("stalls").info().state == "cancelled"
        assert deployment.client.dead_letters() == []

        server.kill()
        publish(channel, deployment, *turns(range(3, 6)))
        until(lambda: worker.logged("lost Redis; trying until it is back"))
        server.start()
        result_of(deployment, 5)
        server.kill()
        publish(channel, deployment, HI)
        worker.stop()
        assert left_in_queue(channel, deployment) >= 1


def test_tls_checks_the_certificate_and_a_wrong_password_is_not_logged(deploy, rabbit, channel):
    secure = rabbit.url.replace("amqp:", "amqps:").replace(str(rabbit.port), str(rabbit.tls_port))
    deployment = deploy(intake_url=secure)
    trust = {"SSL_CERT_FILE": str(rabbit.certificate)}
    options = [{"env": trust}, {}, {"intake_url": rabbit.url.replace(PASSWORD, "wrong-word")}]
    _, wary, refused = [deployment.spawn("worker", deployment.module, **each) for each in options]
    publish(channel, deployment, *turns(range(3)))
    assert result_of(deployment, 2) == "2"
    assert "CERTIFICATE_VERIFY_FAILED" in until(lambda: wary.logged(CANNOT))[0]["error"]
    assert "ACCESS_REFUSED" in until(lambda: refused.logged(CANNOT))[0]["error"]
    assert "-word" not in wary.output + refused.output


@pytest.mark.parametrize(
    "url", ["redis://u:secret@h", "amqp://u:secret/x@h", "amqp://u:1/secret@h", "secret"]
)
def test_a_malformed_url_is_refused_without_being_quoted(url):
    with pytest.raises(UsageError, match="RUNLANE_INTAKE_URL must look like") as raised:
        Broker(url)
    assert "secret" not in str(raised.value)


def test_the_documented_producer(deploy, rabbit):
    [source] = documented("producers.md", "python", "# needs RabbitMQ")
    with LocalRedis() as server:
        deployment = deploy(server.url, namespace="runlane", intake_url=rabbit.url)
        deployment.worker()
        subprocess.run([sys.executable, "-c", source], env=deployment.environment(), check=True)
        assert result_of(deployment, "order-9-question") == "you said Where is order 9?"
