"""kombu's Redis transport, cut down to Celery's control commands and events.

Stock kombu pops a message and only then notes who has it, and re-delivers by a visibility timeout. Here
the store's `take` and `claim` do the fetching, atomically, so this transport pops from no list.
"""

from typing import Any

import redis
import redis.sentinel
from kombu.transport import redis as stock  # type: ignore[attr-defined,unused-ignore]

from runlane_workers.store.address import TIMEOUT_SECONDS, Address


def transport_class(address: Address) -> type[Any]:
    """The address stays out of Celery's settings, which `celery inspect conf` shows."""

    class Channel(stock.Channel):  # type: ignore[misc,unused-ignore]
        ack_emulation = False

        @property
        def active_queues(self) -> set[str]:
            return set()

        def _get_pool(self, asynchronous: bool = False) -> Any:
            self.keyprefix_fanout: str = self.keyprefix_fanout.format(db=address.db)
            pool = address.pool(redis, socket_timeout=TIMEOUT_SECONDS, health_check_interval=25)
            if asynchronous:
                pool.connection_class = _leaving_the_poller(pool.connection_class, self)
            return pool

    class Transport(stock.Transport):  # type: ignore[misc,unused-ignore]
        pass

    Transport.Channel = Channel
    return Transport


def _leaving_the_poller(base: Any, channel: Any) -> Any:
    class Connection(base):  # type: ignore[misc]
        def disconnect(self, *args: Any, **kwargs: Any) -> None:
            super().disconnect(*args, **kwargs)
            if channel._registered:
                channel._on_connection_disconnect(self)

    return Connection
