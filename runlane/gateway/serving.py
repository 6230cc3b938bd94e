"""Runs the gateway as a process: its socket, its signals and its way of stopping."""

import asyncio
import socket
from types import FrameType

import structlog
import uvicorn
import uvloop

from runlane.client.asynchronous import AsyncClient
from runlane.gateway.app import create_app
from runlane.gateway.guard import is_loopback
from runlane.gateway.holding import Held
from runlane.gateway.routing import Backend
from runlane_schemas.errors import UsageError
from runlane_workers.settings import Settings

log = structlog.get_logger("runlane")

IDLE_CONNECTION_SECONDS = 75  # longer than load balancers keep theirs, so that they close first
LAST_WORDS_SECONDS = 2


def run_gateway(settings: Settings, host: str, port: int) -> None:
    """Serve until SIGTERM or SIGINT. Port 0 takes a free one, which the log names."""
    token = settings.token.get_secret_value().strip() if settings.token else None
    with _listen(host, port, has_token=bool(token)) as listener:
        uvloop.run(_serve(settings, token or None, listener))


def _listen(host: str, port: int, *, has_token: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not has_token and not is_loopback(str(address[0])):
            raise UsageError(f"other machines could reach {host}: set RUNLANE_TOKEN, or serve on 127.0.0.1")
        return socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot listen on {host!r}, port {port}: {error}") from None


async def _serve(settings: Settings, token: str | None, listener: socket.socket) -> None:
    async with AsyncClient(settings.redis_url.get_secret_value(), namespace=settings.namespace) as client:
        await client.status()  # a wrong address fails here, not in the first request
        backend = Backend(client, resumable=Held(), chats=Held())
        await _Server(backend, token, settings.grace_seconds).serve([listener])


class _Server(uvicorn.Server):
    def __init__(self, backend: Backend, token: str | None, grace_seconds: float) -> None:
        config = uvicorn.Config(
            create_app(backend, token),
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=IDLE_CONNECTION_SECONDS,
            timeout_graceful_shutdown=int(grace_seconds) + LAST_WORDS_SECONDS,
        )
        super().__init__(config)
        self._backend, self._grace_seconds = backend, grace_seconds

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        host, port, *_ = self.servers[0].sockets[0].getsockname()
        log.info("gateway ready", url=f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Uvicorn would raise the signal again afterwards, and a clean stop would look like a crash."""
        self.force_exit, self.should_exit = self.should_exit, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Event streams can resume elsewhere, so they end at once. Chat completions get the grace period."""
        self._backend.resumable.release()
        asyncio.get_running_loop().call_later(self._grace_seconds, self._backend.chats.release)
        await super().shutdown(sockets)
