"""Commands that act on runs: `cancel`, `approve` and `forget`."""

import click

from runlane.cli.output import cell, json_option, moment, table, write, write_json
from runlane.client.blocking import Client
from runlane_schemas.errors import Refused
from runlane_schemas.events import Waiting


@click.command()
@click.argument("run_ids", nargs=-1, required=True, metavar="RUN_ID...")
@json_option
def cancel(run_ids: tuple[str, ...], as_json: bool) -> None:
    """End runs and their children, whatever state they are in."""
    runs = [Client().get(each, wait_seconds=0) for each in run_ids]  # a wrong id stops it before any ends
    results = [{"run_id": run.id, "cancelled": run.cancel()} for run in runs]
    if as_json:
        return write_json(results)
    for each in results:
        write(f"{each['run_id']} {'is cancelled' if each['cancelled'] else 'had already ended'}\n")
    return None


@click.command()
@click.argument("run_id", required=False)
@click.argument("call_id", required=False)
@click.option("--deny", is_flag=True, help="Refuse the call.")
@click.option("--reason", help="What the model is told of a denial.")
@json_option
def approve(run_id: str | None, call_id: str | None, deny: bool, reason: str | None, as_json: bool) -> None:
    """Answer a tool call that waits for approval. With no RUN_ID, list those that wait.

    CALL_ID may be left out when the run waits on one call only.
    """
    if reason is not None and not deny:
        raise click.UsageError("--reason goes with --deny")
    if deny and run_id is None:
        raise click.UsageError("--deny needs a RUN_ID")
    client = Client()
    if run_id is None:
        return _list(_pending(client), as_json)
    run = client.get(run_id, wait_seconds=0)
    call_id = call_id or _only_call(client, run.id)
    run.approve(call_id, not deny, reason)
    if as_json:
        return write_json({"run_id": run.id, "call_id": call_id, "approved": not deny})
    return write(f"{cell(call_id)} is {'denied' if deny else 'approved'}\n")


@click.command()
@click.option("-u", "--user", "user_id", metavar="ID")
@click.option("-c", "--conversation", "conversation_id", metavar="ID")
@json_option
def forget(user_id: str | None, conversation_id: str | None, as_json: bool) -> None:
    """Cancel live work, then remove the runs, history and files of a user or a conversation, for good."""
    if (user_id is None) == (conversation_id is None):
        raise click.UsageError("give either --user or --conversation")
    Client().forget(user_id=user_id, conversation_id=conversation_id)
    if as_json:
        return write_json({"user_id": user_id, "conversation_id": conversation_id})
    subject = f"user {user_id}" if user_id else f"conversation {conversation_id}"
    return write(f"{subject} is forgotten\n")


def _pending(client: Client) -> list[Waiting]:
    return client.approvals(client.status().approvals)


def _list(pending: list[Waiting], as_json: bool) -> None:
    if as_json:
        return write_json(pending)
    rows = [
        (each.run_id, each.call_id, each.expires_at and moment(each.expires_at), each.name, each.arguments)
        for each in pending
    ]
    headings = ["run", "call", "expires", "tool", "arguments"]
    return table(headings, rows, empty="nothing waits for approval", clip=False)


def _only_call(client: Client, run_id: str) -> str:
    """A child's call is named as it is in the events of the run that was sent."""
    calls = [
        str(each.call_id) if each.run_id == run_id else f"{each.run_id}:{each.call_id}"
        for each in _pending(client)
        if run_id in (each.run_id, _root_of(client, each.run_id))
    ]
    if not calls:
        raise Refused(f"run {run_id} is not waiting for approval")
    if len(calls) > 1:
        raise Refused(f"run {run_id} waits on {len(calls)} calls; name one of {', '.join(map(cell, calls))}")
    return calls[0]


def _root_of(client: Client, run_id: str) -> str:
    info = client.get(run_id, wait_seconds=0).info() if run_id.startswith("~") else None
    return _root_of(client, str(info.parent_id)) if info and info.kind == "child" else run_id
