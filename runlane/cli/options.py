"""Options that several commands share."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from runlane_schemas.errors import Refused
from runlane_schemas.requests import read_json

F = TypeVar("F", bound=Callable[..., Any])


def json_object(text: str) -> dict[str, Any]:
    """A click type: click reports its `ValueError` under the option's name."""
    try:
        value = read_json(os.fsencode(text))
    except Refused as error:
        raise ValueError(str(error).replace("the message", "it")) from None
    if not isinstance(value, dict):
        raise ValueError('it must be a JSON object, such as {"name": "value"}')
    return value


def request_options(command: F) -> F:
    """Each is named as the request's field is."""
    as_object: dict[str, Any] = {"type": json_object, "metavar": "JSON"}
    options = (
        click.option("-u", "--user", "user_id", metavar="ID", help="Who is asking."),
        click.option("--metadata", **as_object, help="Your own data, returned on the final event."),
        click.option("--settings", **as_object, help="Values for the agent's open settings."),
        click.option("--prompt-input", **as_object, help="Values for the agent's system prompt."),
        click.option("--timeout", type=float, metavar="SECONDS", help="Running time before a run fails."),
    )
    for option in reversed(options):
        command = option(command)
    return command
