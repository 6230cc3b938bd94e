"""`runlane serve`."""

from importlib.util import find_spec

import click

from runlane_schemas.errors import UsageError


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Beyond loopback, set RUNLANE_TOKEN.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
def serve(host: str, port: int) -> None:
    """Serve the HTTP API, the OpenAI-compatible endpoint and the console."""
    if not all(map(find_spec, ("fastapi", "uvicorn", "httptools"))):
        raise UsageError("`runlane serve` needs an extra: pip install 'runlane[serve]'")
    from runlane.gateway.serving import run_gateway
    from runlane_workers.logs import configure_logs
    from runlane_workers.settings import Settings

    settings = Settings.load()
    configure_logs(settings.log_level)
    run_gateway(settings, host, port)
