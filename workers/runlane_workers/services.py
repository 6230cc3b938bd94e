"""The optional parts of a worker. Each is imported only when it is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from runlane_schemas.errors import UsageError
from runlane_workers.settings import Settings
from runlane_workers.worker import Service


def services_for(settings: Settings, health_port: int | None) -> list[Service]:
    services: list[Service] = []
    if health_port is not None:
        with _needing("metrics", "--health-port"):
            from runlane_workers.health import health_service
        services.append(partial(health_service, health_port))
    if settings.tracing:
        with _needing("otel", "RUNLANE_TRACING"):
            from runlane_workers.tracing import tracing_service
        services.append(tracing_service)
    if settings.intake_url:
        from runlane_workers.broker_intake import Broker, broker_intake

        services.append(partial(broker_intake, Broker(settings.intake_url.get_secret_value())))
    return services


@contextmanager
def _needing(extra: str, feature: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise UsageError(f"{feature} needs an extra: pip install 'runlane[{extra}]'") from None
