"""Commands that run until stopped."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

import click

from runlane_schemas.errors import UsageError


@click.command()
@click.argument("module")
@click.option(
    "--concurrency", type=click.IntRange(min=1), help="Runs at once in each process.  [default: 1000]"
)
@click.option("--agents", default="", metavar="KEY,KEY", help="Serve only these.")
def worker(module: str, concurrency: int | None, agents: str) -> None:
    """Serve the agents of MODULE, a dotted name or a file's path."""
    from runlane_agents.registry import Registry
    from runlane_workers.logs import configure_logs
    from runlane_workers.process import run_worker
    from runlane_workers.settings import Settings

    settings = Settings.load(concurrency=concurrency)
    configure_logs(settings.log_level)
    registry = Registry.of(load_module(module), _listed(agents), _listed(settings.model or ""))
    sys.exit(run_worker(registry, settings))


def load_module(target: str) -> ModuleType:
    path = Path(target)
    name = path.stem if path.suffix == ".py" else target
    sys.path.insert(0, str(path.parent.resolve() if path.suffix == ".py" else Path.cwd()))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise UsageError(f"there is no module {target!r} in {Path.cwd()} or on the Python path") from None
        raise


def _listed(text: str) -> list[str]:
    return [each.strip() for each in text.split(",") if each.strip()]
