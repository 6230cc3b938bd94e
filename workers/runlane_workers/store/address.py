"""Where Redis is: a plain, TLS, Unix-socket or Sentinel URL, and connections to it."""

import asyncio
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

import redis.asyncio
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import AuthenticationError, RedisError

from runlane_schemas.errors import RunlaneError, Unavailable, UsageError

TIMEOUT_SECONDS = 10
FAULTS = (RedisError, OSError)


class Address:
    """A Sentinel URL is `redis+sentinel://[user:password@]host:port,host:port/master[/db]`."""

    def __init__(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        self._sentinels: list[tuple[str, int]] = []
        try:
            credentials, _, place = rest.rpartition("@")
            self.label = place.partition("?")[0]
            if scheme in ("redis+sentinel", "rediss+sentinel"):
                hosts, self._master, *db = self.label.split("/")
                parts = [urlsplit(f"//{host}") for host in hosts.split(",")]
                self._sentinels = [(str(part.hostname), part.port or 26379) for part in parts]
                query = place.partition("?")[2]
                url = f"{scheme.partition('+')[0]}://{credentials}@master/{''.join(db)}?{query}"
            self._url = url
            self.db = int(redis.connection.parse_url(url).get("db", 0))  # type: ignore[no-untyped-call]
        except ValueError:
            raise UsageError("RUNLANE_REDIS_URL must look like redis://[:password@]host:6379/0") from None

    def pool(self, library: ModuleType, **options: Any) -> Any:
        """A pool of `redis` or `redis.asyncio`. Its connections never retry: a repeat has to be numbered."""
        options = {"protocol": 2, "socket_connect_timeout": 5, "socket_keepalive": True, **options}
        if self._url.startswith("unix"):
            del options["socket_keepalive"]
        if not self._sentinels:
            return library.ConnectionPool.from_url(self._url, **options)
        options |= library.connection.parse_url(self._url)
        del options["host"]
        tls = {name: value for name, value in options.items() if name.startswith("ssl_")}
        tls["ssl"] = options.pop("connection_class", None) is not None
        password = options.pop("sentinel_password", None)
        asking = {"password": password, "socket_timeout": 2, "protocol": 2, "retry": None, **tls}
        sentinel = library.sentinel.Sentinel(self._sentinels, sentinel_kwargs=asking)
        return library.sentinel.SentinelConnectionPool(self._master, sentinel, ssl=tls["ssl"], **options)

    def explain(self, error: BaseException) -> RunlaneError:
        if isinstance(error, AuthenticationError):
            return UsageError(f"Redis at {self.label} refused the credentials in RUNLANE_REDIS_URL")
        if isinstance(error, redis.exceptions.OutOfMemoryError):
            return Unavailable("Redis is out of memory (maxmemory)", "redis_full")
        return Unavailable(f"cannot use Redis at {self.label} (RUNLANE_REDIS_URL): {error or 'it timed out'}")


class Link:
    """One connection, made when first needed and again after a fault."""

    def __init__(self, address: Address) -> None:
        self._pool = address.pool(redis.asyncio, socket_timeout=None)
        self.connection: AbstractConnection = self._pool.make_connection()
        self._lock = asyncio.Lock()

    async def call(self, *command: Any) -> Any:
        async with self._lock, asyncio.timeout(TIMEOUT_SECONDS):
            if not self.connection.is_connected:
                await self.connection.connect()  # type: ignore[no-untyped-call]
            await self.connection.send_command(*command)
            return await self.connection.read_response()

    async def close(self) -> None:
        await self.connection.disconnect(nowait=True)
        for sentinel in getattr(getattr(self._pool, "sentinel_manager", None), "sentinels", ()):
            await sentinel.aclose()
