"""Commands that only look: `status`, `runs`, `show` and `agents`."""

from typing import Any, get_args

import click

from runlane.cli.output import age, duration, fields, json_option, moment, table, write, write_json
from runlane.client.blocking import Client
from runlane_schemas.errors import Refused, did_you_mean
from runlane_schemas.messages import Usage
from runlane_schemas.reports import RunDetail, RunInfo, RunState, StepInfo
from runlane_schemas.runs import AgentInfo

RECENT_RUNS = 1000


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show the workers, each queue's depth and oldest wait, and what needs attention."""
    status = Client().status()
    if as_json:
        return write_json(status)
    workers = [
        (each.id, f"{each.running}/{each.slots}", duration(each.silent_seconds), ", ".join(each.agents))
        for each in status.workers
    ]
    table(["worker", "running", "silent for", "agents"], workers, empty="no workers")
    write("\n")
    queues = [
        (
            queue.agent,
            queue.priority,
            queue.depth,
            duration(queue.oldest_wait_seconds),
            sum(queue.agent in worker.agents for worker in status.workers),
        )
        for queue in status.queues
    ]
    table(["queue", "priority", "depth", "oldest wait", "workers"], queues, empty="nothing is queued")
    write("\n")
    return fields({"inbox": status.inbox, "approvals": status.approvals, "dead letters": status.dead_letters})


@click.command()
@click.option("--state", type=click.Choice(get_args(RunState)))
@click.option("--agent", metavar="KEY")
@click.option("-u", "--user", "user_id", metavar="ID")
@click.option("-c", "--conversation", "conversation_id", metavar="ID")
@click.option("--group", metavar="NAME")
@click.option("-n", "--limit", type=click.IntRange(min=1), default=20, show_default=True)
@json_option
def runs(limit: int, as_json: bool, **filters: str | None) -> None:
    """List runs, newest first. The filters look through the last 1,000."""
    wanted = {name: value for name, value in filters.items() if value is not None}
    recent = Client().runs(RECENT_RUNS if wanted else min(limit, RECENT_RUNS))
    found = [run for run in recent if all(getattr(run, name) == wanted[name] for name in wanted)][:limit]
    if as_json:
        return write_json(found)
    rows = [(run.id, run.agent, _state(run), age(run.created_at), _took(run), _kind(run)) for run in found]
    return table(["run", "agent", "state", "age", "took", "kind"], rows, empty="no runs")


@click.command()
@click.argument("run_id")
@json_option
def show(run_id: str, as_json: bool) -> None:
    """Show a run, and its steps with their timings and usage."""
    run = Client().get(run_id, wait_seconds=0).info()
    if as_json:
        return write_json(run)
    fields(_about(run))
    write("\n")
    headings = ["step", "kind", "name", "state", "at", "took", "tokens", "result"]
    return table(headings, [_step_row(step, run) for step in run.steps], empty="no steps")


@click.command()
@click.argument("key", required=False)
@json_option
def agents(key: str | None, as_json: bool) -> None:
    """List every agent that a worker has served, and every preset. With KEY, print that one's schemas."""
    client = Client()
    known = {each.key: each for each in client.agents()}
    if key is not None and key not in known:
        raise Refused(f"no worker has served {key!r}{did_you_mean(key, known)}")
    if key is not None or as_json:
        return write_json(known[key] if key else list(known.values()))
    served = [agent for worker in client.status().workers for agent in worker.agents]
    rows = [_agent_row(each, served) for each in known.values()]
    return table(["agent", "preset of", "workers", "tools", "description"], rows, empty="no agents yet")


def _agent_row(agent: AgentInfo, served: list[str]) -> list[Any]:
    base = agent.preset.agent if agent.preset else None
    return [agent.key, base, served.count(base or agent.key), len(agent.tools), agent.description]


def _about(run: RunDetail) -> dict[str, Any]:
    error = getattr(run.final, "error", None)
    return {
        "run": run.id,
        "agent": run.agent,
        "kind": _kind(run),
        "state": _state(run),
        "worker": run.worker,
        "attempts": run.attempts,
        "user": run.user_id,
        "conversation": run.conversation_id,
        "parent": run.parent_id,
        "group": run.group,
        "retried as": run.retried_as,
        "created": moment(run.created_at),
        "took": _took(run),
        "tokens": _tokens(getattr(run.final, "usage", None)),
        "metadata": run.metadata or None,
        "input": run.input,
        "output": getattr(run.final, "output", None),
        "error": error and f"{error.code}: {error.message}",
    }


def _step_row(step: StepInfo, run: RunInfo) -> list[Any]:
    state = f"{step.state} ({step.failed_tries} failed)" if step.failed_tries else step.state
    at = duration((step.began_at - run.created_at).total_seconds())
    took, result = None if step.state == "open" else duration(step.seconds), step.result
    if step.kind == "model" and result:
        message = result["message"]
        result = message["content"] or ", ".join(f"calls {call['name']}" for call in message["tool_calls"])
    return [step.place, step.kind, step.name, state, at, took, _tokens(step.usage), step.error or result]


def _state(run: RunInfo) -> str:
    return f"{run.state} ({run.waiting_for})" if run.waiting_for else run.state


def _kind(run: RunInfo) -> str:
    return f"{run.kind} ({run.task})" if run.task else run.kind


def _took(run: RunInfo) -> str | None:
    return duration((run.finished_at - run.created_at).total_seconds()) if run.finished_at else None


def _tokens(usage: Usage | None) -> str | None:
    return f"{usage.input_tokens} in, {usage.output_tokens} out" if usage and usage.total_tokens else None
