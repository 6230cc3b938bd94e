"""Commands that follow one run: `send`, `watch` and `retry`."""

import os
import sys
from pathlib import Path
from typing import Any, get_args

import click

from runlane.cli.answer import AnswerView
from runlane.cli.exits import Exit
from runlane.cli.options import request_options
from runlane.cli.output import command_line, remark, write
from runlane.client.blocking import Client, Run
from runlane_schemas.errors import Refused, did_you_mean
from runlane_schemas.requests import OnBusy, Priority, read_json
from runlane_workers.store.batcher import present

_EXITS = {"failed": Exit.RUN_FAILED, "cancelled": Exit.RUN_CANCELLED}

_events = click.option("--json", "as_json", is_flag=True, help="Print every event as a line of JSON.")
_quiet = click.option("-q", "--quiet", is_flag=True, help="Leave out tool calls, progress and waits.")
_detach = click.option("-d", "--detach", is_flag=True, help="Print the run's id, and do not wait.")


@click.command()
@click.argument("agent")
@click.argument("text")
@click.option("-j", "--json-input", is_flag=True, help="Read TEXT as JSON, for an agent with a typed input.")
@click.option("-c", "--conversation", "conversation_id", metavar="ID", help="Make it a turn of this one.")
@click.option(
    "-f",
    "--file",
    "paths",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Upload and attach a file. May be repeated.",
)
@click.option("--id", metavar="ID", help="The run's id: sent again, it is the same run.")
@click.option("--on-busy", type=click.Choice(get_args(OnBusy)), help="If a turn is going.")
@click.option("--priority", type=click.Choice(get_args(Priority)))
@click.option("--not-before", metavar="TIME", help="RFC 3339, as in 2030-01-31T09:00:00Z.")
@request_options
@_detach
@_quiet
@_events
def send(
    agent: str,
    text: str,
    json_input: bool,
    paths: tuple[Path, ...],
    detach: bool,
    quiet: bool,
    as_json: bool,
    **fields: Any,
) -> None:
    """Send TEXT to AGENT and stream the answer. With - as TEXT, standard input is sent.

    A pipe gets the run's output alone, once it has completed.
    """
    client, input = Client(), _input(text, json_input)
    files = [client.upload(path.read_bytes(), path.name, user_id=fields["user_id"]).id for path in paths]
    run = client.send(agent, input, files=files, **present(**fields))
    _warn_if_unserved(client, agent)
    _follow(run, as_json, quiet, detach)


@click.command()
@click.argument("run_id")
@_quiet
@_events
def watch(run_id: str, quiet: bool, as_json: bool) -> None:
    """Show a run from its beginning, and follow it to its end."""
    _follow(Client().get(run_id, wait_seconds=2), as_json, quiet)


@click.command()
@click.argument("run_id")
@_detach
@_quiet
@_events
def retry(run_id: str, detach: bool, quiet: bool, as_json: bool) -> None:
    """Start a failed or cancelled run again, keeping its sound steps, and follow the new run."""
    _follow(Client().get(run_id, wait_seconds=0).retry(), as_json, quiet, detach)


def _input(text: str, is_json: bool) -> Any:
    raw = sys.stdin.buffer.read() if text == "-" else os.fsencode(text)
    try:
        return read_json(raw) if is_json else raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Refused("TEXT is not UTF-8; attach other content with --file") from None


def _warn_if_unserved(client: Client, key: str) -> None:
    served = {agent for worker in client.status().workers for agent in worker.agents}
    if key in served:
        return
    known = {each.key: each.preset.agent if each.preset else each.key for each in client.agents()}
    if not served:
        remark("no worker is running; the run waits for one. Start it with `runlane worker MODULE`")
    elif key not in known:
        remark(f"no worker has served {key!r} yet{did_you_mean(key, known)}")
    elif known[key] not in served:
        remark(f"no worker serves {known[key]!r} now; the run waits for one")


def _follow(run: Run[Any], as_json: bool, quiet: bool, detach: bool = False) -> None:
    if detach:
        return write(f'{{"run_id":"{run.id}"}}\n' if as_json else f"{run.id}\n")
    view, status = AnswerView(live=sys.stdout.isatty(), quiet=quiet), Exit.OK
    try:
        for event in run.events():
            if as_json:
                write(f"{event.model_dump_json()}\n")
            else:
                view.show(event)
            status = _EXITS.get(event.type, Exit.OK)
    except KeyboardInterrupt:
        view.end_line()
        remark(f"the run goes on:\n  {command_line('watch', run.id)}\n  {command_line('cancel', run.id)}")
        raise
    sys.exit(status)
