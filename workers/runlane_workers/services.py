"""The optional parts of a worker. Each is imported only when it is asked for."""

from runlane_workers.settings import Settings
from runlane_workers.worker import Service


def services_for(settings: Settings, health_port: int | None) -> list[Service]:
    return []
