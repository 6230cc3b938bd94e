"""The health port: /healthz, /readyz and /metrics, served from threads so that a busy loop fails no probe."""

import asyncio
import socket
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from runlane_schemas.errors import UsageError
from runlane_workers.metrics import CONTENT_TYPE, Metrics
from runlane_workers.worker import Worker

POLL_SECONDS = 0.1


@asynccontextmanager
async def health_service(port: int, worker: Worker) -> AsyncIterator[None]:
    metrics = Metrics(worker)
    worker.runner.shared.watchers.append(metrics)
    try:
        server = _Server(port, worker, metrics)
    except (OSError, OverflowError) as error:
        raise UsageError(f"--health-port: cannot listen on port {port}: {error}") from None
    serve = partial(server.serve_forever, POLL_SECONDS)
    threading.Thread(target=serve, name="runlane-health", daemon=True).start()
    try:
        yield
    finally:
        await asyncio.to_thread(server.shutdown)
        server.server_close()


class _Server(ThreadingTCPServer):
    """Listens on every interface, since probes and scrapers come from outside the container."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, port: int, worker: Worker, metrics: Metrics) -> None:
        self.worker, self.metrics = worker, metrics
        self.address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
        super().__init__(("", port), _Handler)

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def handle(self) -> None:
        with suppress(ConnectionError):  # a prober that gave up
            super().handle()

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/healthz":  # a loop that stays blocked ends the process by itself
                self._answer(HTTPStatus.OK, b"alive\n")
            case "/readyz" if self.server.worker.is_ready:
                self._answer(HTTPStatus.OK, b"ready\n")
            case "/readyz":
                self._answer(HTTPStatus.SERVICE_UNAVAILABLE, b"starting, draining, or without Redis\n")
            case "/metrics":
                self._answer(HTTPStatus.OK, self.server.metrics.render(), CONTENT_TYPE)
            case _:
                self._answer(HTTPStatus.NOT_FOUND, b"try /healthz, /readyz or /metrics\n")

    def _answer(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Probes would drown the worker's own log."""
