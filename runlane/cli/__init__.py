"""The `runlane` command. A command's module loads when it is called, so that none pays for the others."""

import os
import sys
import warnings
from importlib import import_module
from typing import Any

import click

from runlane.cli.exits import Exit

_COMMANDS = [
    ("dev", "serving", "Run Redis, a worker and the console, reloading on a change."),
    ("worker", "serving", "Serve a module's agents."),
    ("serve", "serving", "Serve the HTTP gateway and the console."),
    ("send", "sending", "Send a request and stream its answer."),
    ("watch", "sending", "Follow a run from its beginning."),
    ("retry", "sending", "Start a failed or cancelled run again."),
    ("batch", "batch", "Run an agent on every line of a file."),
    ("status", "inspecting", "Show workers and queues."),
    ("runs", "inspecting", "List the newest runs."),
    ("show", "inspecting", "Show a run's steps, timings and usage."),
    ("agents", "inspecting", "List agents and presets."),
    ("cancel", "control", "End runs."),
    ("approve", "control", "List, approve or deny the tool calls that wait."),
    ("forget", "control", "Remove everything of a user or a conversation."),
    ("dead", "dead", "Read, requeue or drop refused messages."),
]


class _Entry(click.Command):
    """Stands for a command in `--help`."""

    def __init__(self, name: str, module: str, summary: str) -> None:
        super().__init__(name, short_help=summary)
        self.module = f"{__name__}.{module}"


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if isinstance(command, _Entry):
            command = getattr(import_module(command.module), str(name))
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return self._invoke_explaining(ctx)
        except KeyboardInterrupt:
            # It may fall between the making of a client's call and its start.
            warnings.filterwarnings("ignore", "coroutine .* was never awaited", RuntimeWarning)
            ctx.exit(Exit.INTERRUPTED)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it on exit
            ctx.exit(Exit.CLOSED_PIPE)

    def _invoke_explaining(self, ctx: click.Context) -> Any:
        from runlane.cli.output import inert
        from runlane_schemas.errors import RunlaneError

        try:
            return super().invoke(ctx)
        except RunlaneError as error:
            raise click.ClickException(inert(str(error))) from None


@click.group(
    cls=_Commands,
    commands=[_Entry(*each) for each in _COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="runlane")
def main() -> None:
    """Run LLM agents as jobs on Celery and Redis. RUNLANE_REDIS_URL says where Redis is."""
