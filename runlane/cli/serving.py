"""Commands that run until stopped: `worker`, `serve` and `dev`."""

import importlib
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import click

from runlane.cli.child import Lifeline
from runlane.cli.supervisor import Supervisor
from runlane_schemas.errors import UsageError
from runlane_workers.logs import configure_logs
from runlane_workers.settings import Settings

if TYPE_CHECKING:
    from runlane_agents.agent import Model

LAST_PORT = 65535
_GATEWAY_MODULES = ("fastapi", "uvicorn", "httptools")

_agents = click.option("--agents", default="", metavar="KEY,KEY", help="Serve only these.")


@click.command()
@click.argument("module")
@click.option(
    "--concurrency", type=click.IntRange(min=1), help="Runs at once in each process.  [default: 1000]"
)
@_agents
@click.option("--processes", type=click.IntRange(min=1), default=1, help="One for each core to use.")
@click.option(
    "--health-port",
    type=click.IntRange(1, LAST_PORT),
    help="Serve /healthz, /readyz and /metrics here; further processes take the next ports.",
)
@click.option("--lifeline", type=int, hidden=True)
@click.option("--scripted-model", "scripted_url", hidden=True)
def worker(
    module: str,
    concurrency: int | None,
    agents: str,
    processes: int,
    health_port: int | None,
    lifeline: int | None,
    scripted_url: str | None,
) -> None:
    """Serve the agents of MODULE, a dotted name or a file's path.

    SIGTERM or Ctrl-C lets runs finish for RUNLANE_GRACE_SECONDS; a second hands them back at once.
    """
    if health_port and health_port + processes - 1 > LAST_PORT:
        raise click.BadParameter(f"it leaves no room for {processes} ports", param_hint="--health-port")
    settings = Settings.load(concurrency=concurrency)
    configure_logs(settings.log_level)
    if processes > 1:
        shared = [f"--concurrency={settings.concurrency}", f"--agents={agents}", module]
        ports = [[f"--health-port={health_port + n}"] if health_port else [] for n in range(processes)]
        sys.exit(Supervisor([[*port, *shared] for port in ports]).run())
    on_ready = None if lifeline is None else Lifeline(lifeline, settings.grace_seconds).report_start

    from runlane_agents.registry import Registry
    from runlane_workers.process import run_worker
    from runlane_workers.services import services_for

    registry = Registry.of(load_module(module), _listed(agents), _default_models(settings, scripted_url))
    sys.exit(run_worker(registry, settings, services_for(settings, health_port), on_ready))


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Beyond loopback, set RUNLANE_TOKEN.")
@click.option("--port", type=click.IntRange(0, LAST_PORT), default=8000, show_default=True)
def serve(host: str, port: int) -> None:
    """Serve the HTTP API, the OpenAI-compatible endpoint and the console."""
    if not all(map(find_spec, _GATEWAY_MODULES)):
        raise UsageError("`runlane serve` needs an extra: pip install 'runlane[serve]'")
    from runlane.gateway.serving import run_gateway

    settings = Settings.load()
    configure_logs(settings.log_level)
    run_gateway(settings, host, port)


@click.command()
@click.argument("module")
@_agents
@click.option("--port", type=click.IntRange(1, LAST_PORT), default=8000, show_default=True)
def dev(module: str, agents: str, port: int) -> None:
    """Run Redis, a worker for MODULE, and the gateway with its console. A saved file reloads the worker.

    It uses RUNLANE_REDIS_URL, or else a private Redis; and RUNLANE_MODEL, or else a scripted model.
    """
    if not all(map(find_spec, ("watchfiles", *_GATEWAY_MODULES))):
        raise UsageError("`runlane dev` needs an extra: pip install 'runlane[dev]'")
    from runlane.cli.development import develop

    develop([f"--agents={agents}", module], _folder_of(module), port)


def load_module(target: str) -> ModuleType:
    name = Path(target).stem if target.endswith(".py") else target
    missing = UsageError(f"there is no module {target!r} in {Path.cwd()} or on the Python path")
    if not all(name.split(".")) or (target.endswith(".py") and not Path(target).is_file()):
        raise missing
    sys.path.insert(0, str(_folder_of(target)))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise missing from None
        raise


def _folder_of(target: str) -> Path:
    """Where the module is imported from."""
    return Path(target).parent.resolve() if target.endswith(".py") else Path.cwd()


def _default_models(settings: Settings, scripted_url: str | None) -> "list[Model]":
    if scripted_url is None:
        return [*_listed(settings.model or "")]
    from runlane_agents.models.openai_chat import OpenAIChatClient

    # Not through OPENAI_BASE_URL, which would also divert the agents that name a model of their own.
    return [OpenAIChatClient("scripted", base_url=scripted_url, api_key="unused")]


def _listed(text: str) -> list[str]:
    return [each.strip() for each in text.split(",") if each.strip()]
