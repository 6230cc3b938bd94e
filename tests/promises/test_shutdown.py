"""SIGTERM: a worker takes nothing new, drains, and hands the rest back."""

import signal

from tests.promises.test_crashes import Waiter, echo
from tests.support.probes import until

__all__ = ["Waiter", "echo"]


def test_sigterm_lets_runs_finish_and_takes_no_more(deploy):
    deployment = deploy(grace_seconds=60)
    worker = deployment.worker()
    run = deployment.client.send("waiter", "drain")
    deployment.wait_for_note("at drain")
    worker.signal(signal.SIGTERM)
    until(lambda: worker.logged("draining"))
    later = deployment.client.send("echo", "later")
    deployment.open("drain")
    assert worker.popen.wait(30) == 0
    assert (run.info().state, run.info().attempts, later.info().state) == ("completed", 1, "queued")
    assert deployment.client.status().workers == []


def test_after_the_grace_period_runs_are_handed_back_and_count_no_crash(deploy):
    deployment = deploy(grace_seconds=0.05, lease_seconds=600)
    run = deployment.client.send("waiter", "handed")
    for attempt in range(1, 7):
        worker = deployment.worker()
        deployment.wait_for_note("at handed", count=attempt)
        assert worker.stop() == 0
        assert [(queue.priority, queue.depth) for queue in deployment.client.status().queues] == [
            ("normal", 1)
        ]
    deployment.open("handed")
    deployment.worker()
    assert run.result() == run.id


def test_a_rolling_restart_under_load_loses_and_repeats_nothing(deploy):
    deployment = deploy(grace_seconds=30, concurrency=20)
    deployment.open("rolling")
    workers, sent = deployment.workers(2), []
    for _ in range(3):
        starting = deployment.spawn("worker", __name__)
        stopping = workers.pop(0)
        for number in range(150):
            sent.append(f"run-{len(sent)}")
            deployment.push({"id": sent[-1], "agent": "waiter", "input": "rolling"})
            if number == 75:
                stopping.signal(signal.SIGTERM)
        assert stopping.popen.wait(60) == 0
        workers.append(starting.wait_until_ready())
    assert [deployment.client.get(each).result() for each in sent] == sent
    assert sorted(deployment.notes("work")) == sorted(f"work {each}" for each in sent)
