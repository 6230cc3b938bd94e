"""kombu's Redis transport, cut down to Celery's control commands and events.

Stock kombu pops a message and only then notes who has it, and re-delivers by a visibility timeout. Here
the store's `take` and `claim` do the fetching, atomically, so this transport pops from no list.
"""

from typing import Any
from urllib.parse import quote

import redis
import redis.sentinel
import structlog
from kombu.transport import TRANSPORT_ALIASES
from kombu.transport import redis as stock  # type: ignore[attr-defined,unused-ignore]

from runlane_workers.store.address import TIMEOUT_SECONDS, Address

log = structlog.get_logger("runlane")


def broker_settings(address: Address) -> dict[str, str]:
    """Plain names, since `celery inspect conf` sends these as JSON to anyone who asks."""
    TRANSPORT_ALIASES["runlane"] = lambda: _transport_class(address)  # type: ignore[assignment]
    url = f"redis://{quote(address.label, safe='')}"  # only ever shown, never dialled
    return {"broker_transport": "runlane", "broker_read_url": url, "broker_write_url": url}


def _transport_class(address: Address) -> type[Any]:
    class Channel(stock.Channel):  # type: ignore[misc,unused-ignore]
        ack_emulation = False

        @property
        def active_queues(self) -> set[str]:
            return set()

        def _receive_one(self, subscriber: Any) -> Any:
            """Anyone may publish on the control channel, and stock kombu dies on a malformed message."""
            try:
                return super()._receive_one(subscriber)  # type: ignore[misc]
            except (*self.connection_errors, redis.RedisError):  # type: ignore[attr-defined]
                raise
            except Exception as error:
                log.warning("ignored a malformed Celery control message", error=type(error).__name__)
                return None

        def _get_pool(self, asynchronous: bool = False) -> Any:
            self.keyprefix_fanout: str = self.keyprefix_fanout.format(db=address.db)
            pool = address.pool(redis, socket_timeout=TIMEOUT_SECONDS, health_check_interval=25)
            if asynchronous:
                pool.connection_class = _leaving_the_poller(pool.connection_class, self)
            return pool

    class Transport(stock.Transport):  # type: ignore[misc,unused-ignore]
        can_parse_url = True  # so that kombu asks `as_uri` what to call the broker in Celery's log

        def as_uri(self, *args: Any, **kwargs: Any) -> str:
            return f"Redis at {address.label} (RUNLANE_REDIS_URL)"

    Transport.Channel = Channel
    return Transport


def _leaving_the_poller(base: Any, channel: Any) -> Any:
    class Connection(base):  # type: ignore[misc]
        def disconnect(self, *args: Any, **kwargs: Any) -> None:
            super().disconnect(*args, **kwargs)
            if channel._registered:
                channel._on_connection_disconnect(self)

    return Connection
