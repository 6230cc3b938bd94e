"""Serves the console's files."""

from importlib.resources import files

from starlette.responses import Response
from starlette.routing import Route

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
# Trusted Types make the browser itself refuse to turn a string into markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-frame-options": "DENY",
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "same-origin",
}


def console_routes() -> list[Route]:
    """One route for each file, so no path from a request ever reaches the file system."""
    routes = []
    for file in (files("runlane.gateway") / "console").iterdir():
        if media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            path = "/" if file.name == "index.html" else f"/console/{file.name}"
            page = Response(file.read_bytes(), headers=_HEADERS, media_type=media_type)
            routes.append(Route(path, page, methods=["GET"]))
    return routes
