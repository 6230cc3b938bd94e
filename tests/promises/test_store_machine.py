"""Drives the store's scripts through random histories, beside a model of what they should do."""

import json
from dataclasses import dataclass

import pytest
import redis
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from pydantic_core import to_json

from runlane_schemas.ids import new_id
from runlane_schemas.requests import Request
from runlane_schemas.runs import Assignment
from runlane_workers.store import ops
from runlane_workers.store.script import FLUSH

FINAL = ("completed", "failed", "cancelled")
WORKERS = ("w1", "w2")
EVERYTHING = [[name, 100] for name in ("isolated", "suspect", "normal", "low")]
picks = st.integers(0, 50)


@dataclass
class Modelled:
    state: str = "queued"
    chat: str | None = None
    parent: str | None = None
    token: str | None = None
    worker: str | None = None
    crashes: int = 0


class Store(RuleBasedStateMachine):
    def __init__(self, connection):
        super().__init__()
        self.redis, self.namespace, self.flushes = connection, new_id(), 0
        self.runs, self.lanes, self.histories, self.claims = {}, {"a": [], "b": []}, {"a": [], "b": []}, []
        for worker in WORKERS:
            self.register(worker)

    def write(self, **op):
        """Every flush is sent twice, as after a lost reply."""
        self.flushes += 1
        arguments = (FLUSH.sha, 0, self.namespace, "sender", self.flushes, to_json([op]), "[]")
        reply = self.redis.evalsha(*arguments)
        assert self.redis.evalsha(*arguments) == reply
        (result,) = json.loads(reply[0])
        assert "error" not in (result or {})
        return result

    def register(self, worker):
        about = {"catalogue": {"agent": "{}"}, "info": "{}", "lease_ms": 10**9, "retention_ms": 60_000}
        self.write(op="register", worker=worker, serves={"agent": '{"history_bytes":100}'}, **about)

    def end(self, run_id, state):
        run = self.runs[run_id]
        if run.state in FINAL:
            return
        run.state = state
        if run.chat:
            lane = self.lanes[run.chat]
            if lane[0] == run_id:
                self.histories[run.chat].append(run_id)
                if lane[1:]:
                    self.runs[lane[1]].state = "queued"
            lane.remove(run_id)
        for child in self.children_of(run_id):
            self.end(child, "cancelled")
        if run.parent and self.runs[run.parent].state == "waiting" and not self.children_of(run.parent):
            self.runs[run.parent].state = "queued"

    def children_of(self, parent):
        return [id for id, run in self.runs.items() if run.parent == parent and run.state not in FINAL]

    def as_holder(self, pick, **op):
        """Acts on some claim, recent or stale. Returns its run's id if the store should have obeyed."""
        run_id, token = self.claims[-1 - pick % min(len(self.claims), 4)]
        run = self.runs[run_id]
        holds = run.state == "running" and run.token == token
        assert self.write(id=run_id, token=token, **op) == (None if holds else {"lost": True})
        return run_id if holds else None

    @rule(
        chat=st.sampled_from([None, "a", "b"]),
        on_busy=st.sampled_from(["queue", "queue", "reject", "interrupt"]),
    )
    def send(self, chat, on_busy):
        run_id = f"run-{len(self.runs)}"
        for _ in range(2):
            self.write(
                **ops.accept(
                    Request(id=run_id, agent="agent", input=run_id, conversation_id=chat, on_busy=on_busy)
                )
            )
        ahead = list(self.lanes.get(chat, ()))
        if ahead and on_busy == "reject":
            self.runs[run_id] = Modelled("failed")
            return
        self.runs[run_id] = Modelled("waiting" if ahead else "queued", chat)
        self.lanes.get(chat, []).append(run_id)
        for each in ahead if on_busy == "interrupt" else ():
            self.end(each, "cancelled")

    @rule(worker=st.sampled_from(WORKERS), count=st.integers(1, 3))
    def claim(self, worker, count):
        self.redis.delete(f"{self.namespace}:timers")  # the model has no clock
        token, ready = new_id(), [id for id, run in self.runs.items() if run.state == "queued"]
        claimed = [
            each["id"]
            for each in self.write(op="claim", worker=worker, token=token, count=count, wants=EVERYTHING)[
                "runs"
            ]
        ]
        assert set(claimed) <= set(ready)
        assert len(set(claimed)) == min(count, len(ready))
        for run_id in claimed:
            vars(self.runs[run_id]).update(state="running", token=token, worker=worker)
            self.claims.append((run_id, token))

    @precondition(lambda self: self.claims)
    @rule(pick=picks)
    def stream(self, pick):
        self.as_holder(pick, op="write", events=['"type":"chunk","step":"1","text":"x"'])

    @precondition(lambda self: self.claims)
    @rule(
        pick=picks,
        outcome=st.sampled_from([{"type": "completed", "output": "1"}, {"type": "failed", "error": "{}"}]),
    )
    def finish(self, pick, outcome):
        if run_id := self.as_holder(pick, op="finish", outcome=outcome):
            self.end(run_id, outcome["type"])

    @precondition(lambda self: self.claims)
    @rule(pick=picks, waits=st.booleans())
    def start_a_child(self, pick, waits):
        child = Assignment(id=f"~{len(self.runs)}", agent="agent", input=None, kind="child")
        if run_id := self.as_holder(pick, op="start", run=ops.offspring(child)):
            self.runs[child.id] = Modelled(parent=run_id)
            if waits:
                self.as_holder(pick, op="suspend", reason="children", signals=self.children_of(run_id))
                self.runs[run_id].state = "waiting"

    @precondition(lambda self: self.runs)
    @rule(pick=picks)
    def cancel(self, pick):
        run_id = list(self.runs)[pick % len(self.runs)]
        assert self.write(op="cancel", id=run_id) == {"cancelled": self.runs[run_id].state not in FINAL}
        self.end(run_id, "cancelled")

    @rule(worker=st.sampled_from(WORKERS), crashed=st.booleans())
    def lose_a_worker(self, worker, crashed):
        self.write(op="leave", worker=worker, crashed=crashed)
        self.register(worker)
        for run_id, run in self.runs.items():
            if run.state == "running" and run.worker == worker:
                run.state, run.crashes = "queued", run.crashes + crashed
                if run.crashes == 5:
                    self.end(run_id, "failed")

    @invariant()
    def the_store_agrees(self):
        for run_id, run in self.runs.items():
            assert self.redis.hget(f"{self.namespace}:run:{run_id}", "state") == run.state
            log = [
                json.loads(each["event"])
                for _, each in self.redis.xrange(f"{self.namespace}:events:{run_id}")
            ]
            assert [event["seq"] for event in log] == list(range(1, len(log) + 1))
            assert [event["seq"] for event in log if event["type"] in FINAL] == [len(log)] * (
                run.state in FINAL
            )
        for chat, lane in self.lanes.items():
            assert self.redis.lrange(f"{self.namespace}:lane:{chat}", 0, -1) == lane
            history = self.redis.lrange(f"{self.namespace}:history:{chat}", 0, -1)
            assert [json.loads(each)["content"] for each in history] == self.histories[chat]
        for worker in WORKERS:
            held = {id for id, run in self.runs.items() if run.state == "running" and run.worker == worker}
            assert set(self.redis.hkeys(f"{self.namespace}:held:{worker}")) == held


@pytest.mark.real_redis
def test_the_store_follows_its_model(redis_server):
    connection = redis.Redis.from_url(redis_server.url, decode_responses=True, protocol=2)
    connection.script_load(FLUSH.source)
    seeded = settings(derandomize=True, max_examples=60, stateful_step_count=40, deadline=None, database=None)
    run_state_machine_as_test(lambda: Store(connection), settings=seeded)
