"""`runlane dead`: the messages that were refused."""

import sys
from typing import BinaryIO

import click

from runlane.cli.output import age, fields, json_option, moment, table, write, write_json
from runlane.client.blocking import Client
from runlane_schemas.errors import printable


class _ListsByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        names_no_command = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["list", *args] if names_no_command else args)


@click.group(cls=_ListsByDefault)
def dead() -> None:
    """Refused messages, kept for seven days with the reason. With no command, list them."""


@dead.command("list")
@click.option("-n", "--limit", type=click.IntRange(1, 100_000), default=100, show_default=True)
@json_option
def list_letters(limit: int, as_json: bool) -> None:
    """List dead letters, newest first."""
    letters = Client().dead_letters(limit)
    if as_json:
        return write_json(letters)
    rows = [(each.id, age(each.time), each.code, each.message) for each in letters]
    return table(["letter", "age", "code", "reason"], rows, empty="no dead letters")


@dead.command()
@click.argument("id", type=printable)
@click.option("--raw", is_flag=True, help="Print only the message, byte for byte.")
@json_option
def show(id: str, raw: bool, as_json: bool) -> None:
    """Show a dead letter and its message."""
    letter, body = Client().dead_letter(id)
    text = body.decode(errors="backslashreplace")
    if raw and not sys.stdout.isatty():
        click.echo(body, nl=False)
    elif raw:
        write(f"{text}\n")
    elif as_json:
        write_json({**dict(letter), "body": text})
    else:
        about = {"run": letter.run_id, "user": letter.user_id, "conversation": letter.conversation_id}
        why = {"code": letter.code, "reason": letter.message}
        fields({"letter": letter.id, "time": moment(letter.time), **why, **about, "message": text})


@dead.command()
@click.argument("id", type=printable)
@click.argument("corrected", type=click.File("rb"), required=False)
@json_option
def requeue(id: str, corrected: BinaryIO | None, as_json: bool) -> None:
    """Send the message again, or the one in the file CORRECTED, and print the run's id."""
    run_id = Client().requeue(id, corrected.read() if corrected else None)
    if as_json:
        write_json({"run_id": run_id})
    elif run_id:
        write(f"{run_id}\n")


@dead.command()
@click.argument("ids", type=printable, nargs=-1, required=True, metavar="ID...")
def drop(ids: tuple[str, ...]) -> None:
    """Delete dead letters."""
    for each in ids:
        Client().drop_dead_letter(each)
