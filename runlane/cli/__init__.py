"""The `runlane` command."""

from typing import Any

import click

from runlane.cli import serving
from runlane_schemas.errors import RunlaneError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RunlaneError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, commands=[serving.worker])
def main() -> None:
    """Run LLM agents as jobs on Celery and Redis. RUNLANE_REDIS_URL says where Redis is."""
