"""Checks the six promises against what was stored, what subscribers heard, and what really ran."""

from collections import Counter, defaultdict
from dataclasses import dataclass

FINAL = ("completed", "failed", "cancelled")


class Turn:
    def __init__(self, chat, number):
        self.chat, self.user, self.id = f"chat-{chat}", f"user-{chat // 2}", f"chat-{chat}-turn-{number}"
        self.fails = (chat + number) % 11 == 0

    def request(self):
        whose = {"conversation_id": self.chat, "user_id": self.user}
        return {"id": self.id, "agent": "chat", "input": self.id, "metadata": {"fails": self.fails}, **whose}


@dataclass
class Evidence:
    conversations: list
    logs: dict
    heard: dict
    results: list
    histories: dict
    executions: list
    """Run, step, and the attempt (for a job, its own id)."""
    faults: Counter

    @property
    def turns(self):
        return [turn for turns in self.conversations for turn in turns]

    def output(self, turn):
        return self.logs[turn.id][-1].get("output") if self.logs[turn.id] else None

    def count(self, type):
        return sum(event["type"] == type for log in self.logs.values() for event in log)


def one_final_event(evidence):
    results = Counter(event["run_id"] for event in evidence.results)
    for turn in evidence.turns:
        log = evidence.logs[turn.id]
        finals = [event for event in log if event["type"] in FINAL]
        if len(finals) != 1 or log[-1] is not finals[0] or results[turn.id] != 1:
            yield f"{turn.id} has {len(finals)} final events and {results[turn.id]} results"
        elif finals[0].get("error", {}).get("message") != ("as planned" if turn.fails else None):
            yield f"{turn.id} ended in {finals[0]}"


def every_event_once_in_order(evidence):
    for turn in evidence.turns:
        log, steps = evidence.logs[turn.id], defaultdict(str)
        if [event["seq"] for event in log] != list(range(1, len(log) + 1)) or evidence.heard.get(
            turn.id
        ) != log:
            yield f"the subscriber of {turn.id} did not hear its log"
        for event in log:
            if event["type"] in ("chunk", "reset"):
                steps[event["step"]] = steps[event["step"]] + event["text"] if "text" in event else ""
        if evidence.output(turn) not in (None, "".join(steps.values())):
            yield f"the chunks of {turn.id} do not make its result"


def no_recorded_step_repeated(evidence):
    """An event that can only follow a step's record tells in which attempt, at the latest, it was made."""
    attempts_by_step = defaultdict(list)
    for run_id, step, attempt in evidence.executions:
        attempts_by_step[run_id, step].append(attempt)
    for turn in evidence.turns:
        recorded_in, attempt = {}, 0
        for event in evidence.logs[turn.id]:
            attempt = event.get("attempt", attempt)
            if step := {"tool_call": "ask", "tool_result": event.get("name"), "progress": "answer"}.get(
                event["type"]
            ):
                recorded_in.setdefault(step, attempt)
        for step, attempt in recorded_in.items():
            ran_in = [int(each) for each in attempts_by_step[turn.id, step]]
            if not ran_in or max(ran_in) > attempt or len(ran_in) != len(set(ran_in)):
                yield f"{step} of {turn.id} was recorded in attempt {attempt}, and ran in {ran_in}"


def turns_one_at_a_time_in_order(evidence):
    for turns in evidence.conversations:
        for number, turn in enumerate(turns):
            seen = [event["data"] for event in evidence.logs[turn.id] if event["type"] == "progress"]
            if seen != [[earlier.id for earlier in turns[:number]]]:
                yield f"{turn.id} saw the history {seen}"
            output = evidence.output(turn)
            if output and int(output.split()[3]) != sum(not earlier.fails for earlier in turns[:number]):
                yield f"{turn.id} saw a state that was not its predecessor's: {output}"


def committed_together(evidence):
    jobs = defaultdict(set)
    for run_id, step, job_id in evidence.executions:
        if step == "job":
            jobs[run_id].add(job_id)
    for turns in evidence.conversations:
        expected = []
        for turn in turns:
            output = evidence.output(turn)
            expected += [("user", turn.id), ("assistant", ""), ("tool", None), ("tool", None)]
            expected += [("assistant", output)] if output else []
            if len(jobs[turn.id]) != bool(output):
                yield f"{turn.id} has the result {output!r} and {len(jobs[turn.id])} jobs"
        history = evidence.histories[turns[0].chat]
        if [
            (each.role, None if each.role == "tool" and not each.is_error else each.content)
            for each in history
        ] != expected:
            yield f"the history of {turns[0].chat} does not match its results"


def nothing_crosses_over(evidence):
    for turn in evidence.turns:
        log, output = evidence.logs[turn.id], evidence.output(turn)
        if any(event["run_id"] != turn.id or event.get("user_id", turn.user) != turn.user for event in log):
            yield f"the log of {turn.id} holds another run's event"
        if output and output.split()[:3] != [turn.id, turn.user, turn.chat]:
            yield f"{turn.id} answered {output!r}"


PROMISES = [
    one_final_event,
    every_event_once_in_order,
    no_recorded_step_repeated,
    turns_one_at_a_time_in_order,
    committed_together,
    nothing_crosses_over,
]


def violations(evidence):
    """By the number of the promise; only those that were broken."""
    found = {number: list(check(evidence)) for number, check in enumerate(PROMISES, 1)}
    return {number: each for number, each in found.items() if each}
