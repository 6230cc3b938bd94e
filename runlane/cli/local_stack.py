"""What `runlane dev` and the demo stand on: the configured Redis and model, or else private ones."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from runlane.cli.output import write
from runlane.local_redis import LocalRedis
from runlane.testing import ScriptedModel, serve_model
from runlane_workers.settings import Settings
from runlane_workers.store.address import Address


@contextmanager
def local_stack(scripted: ScriptedModel) -> Iterator[list[str]]:
    """Say what is used, point this process's environment at it, and give the options for a worker."""
    settings = Settings.load()
    with ExitStack() as stack:
        if "redis_url" in settings.model_fields_set:
            write(f"Redis: {Address(settings.redis_url.get_secret_value()).label} (RUNLANE_REDIS_URL)\n")
        else:
            redis = stack.enter_context(LocalRedis("--appendonly", "yes"))
            os.environ["RUNLANE_REDIS_URL"] = redis.url
            write(f"Redis: a private {redis.kind}, gone on exit, at RUNLANE_REDIS_URL={redis.url}\n")
        if settings.model:
            write(f"Model: {settings.model} (RUNLANE_MODEL)\n")
            yield []
        else:
            write("Model: a scripted one; set RUNLANE_MODEL for a real one\n")
            yield [f"--scripted-model={stack.enter_context(serve_model(scripted))}"]
