"""Refuses, at start-up, a Redis on which the promises could not hold."""

import asyncio
from contextlib import suppress

import structlog
from redis.exceptions import BusyLoadingError, ResponseError

from runlane_schemas.errors import UsageError
from runlane_workers.store.address import FAULTS, Address, Link

log = structlog.get_logger("runlane")


async def check_server(address: Address) -> None:
    link = Link(address)
    try:
        await _loaded(link)
        try:  # INFO, since hosted services often forbid CONFIG
            lines = (await link.call("INFO")).decode().splitlines()
        except ResponseError:
            log.warning("Redis does not answer INFO, so its eviction policy and persistence are unchecked")
            return
    except FAULTS as error:
        raise address.explain(error) from None
    finally:
        await link.close()
    _judge(dict(line.split(":", 1) for line in lines if ":" in line), address.label)


async def _loaded(link: Link) -> None:
    """A Redis that has just restarted answers nothing else until it has read its files."""
    while True:
        with suppress(BusyLoadingError):
            await link.call("PING")
            return
        await asyncio.sleep(0.1)


def _judge(info: dict[str, str], label: str) -> None:
    if info.get("cluster_enabled") == "1":
        raise UsageError(
            f"Redis at {label} is a Cluster; Runlane's scripts need all their keys on one primary"
        )
    if tuple(map(int, info["redis_version"].split(".")[:2])) < (6, 2):
        raise UsageError(f"Redis at {label} is version {info['redis_version']}; Runlane needs 6.2 or later")
    policy = info.get("maxmemory_policy", "noeviction")
    if info.get("maxmemory", "0") != "0" and policy != "noeviction":
        raise UsageError(f"Redis at {label} may evict runs (maxmemory-policy {policy}); set it to noeviction")
    if info.get("aof_enabled") == "0":
        log.warning("Redis has no AOF, so a restart of it loses runs; set appendonly yes")
