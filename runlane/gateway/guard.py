"""Decides who may talk to the gateway: the token's holder, and never another site's page."""

import hmac
from collections.abc import Container
from functools import lru_cache
from ipaddress import ip_address

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from runlane.gateway.errors import problem
from runlane_schemas.errors import ErrorInfo

_ON_EVERY_RESPONSE = [
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class Guard:
    """ASGI middleware. `public` paths hold no data, and need no token."""

    def __init__(self, app: ASGIApp, token: str | None, public: Container[str]) -> None:
        self._app, self._token, self._public = app, token.encode() if token else None, public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_ON_EVERY_RESPONSE]
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        # A site that points its own name at this machine is same-origin, but it has no token.
        if self._token is None and not _names_loopback(headers.get(b"host", b"")):
            return _forbidden(
                "without RUNLANE_TOKEN, the Host header must be localhost or a loopback address"
            )
        is_link_to_console = scope["path"] == "/" and headers.get(b"sec-fetch-dest") == b"document"
        if _is_from_another_site(headers) and not is_link_to_console:
            return _forbidden("requests from another site's page are refused")
        if self._token is None or scope["path"] in self._public:
            return None
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if hmac.compare_digest(given.strip(), self._token) and scheme.lower() == b"bearer":
            return None
        error = ErrorInfo(
            code="unauthorized", message="send RUNLANE_TOKEN as `Authorization: Bearer <token>`"
        )
        return problem(error, {"www-authenticate": "Bearer"})


def _forbidden(message: str) -> Response:
    return problem(ErrorInfo(code="forbidden", message=message))


def _is_from_another_site(headers: dict[bytes, bytes]) -> bool:
    """Browsers send Sec-Fetch-Site only to HTTPS and loopback, but Origin with every write."""
    if site := headers.get(b"sec-fetch-site"):
        return site not in (b"same-origin", b"none")
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2] != headers.get(b"host")


@lru_cache(maxsize=64)
def _names_loopback(host_header: bytes) -> bool:
    host = host_header.decode("latin-1").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return name == "localhost" or is_loopback(name)


def is_loopback(address: str) -> bool:
    try:
        return ip_address(address).is_loopback
    except ValueError:
        return False
