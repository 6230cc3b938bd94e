"""A real MCP server: on stdio, or on HTTP when given a port and a token."""

import asyncio
import os
import sys

import uvicorn
from mcp import types
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from tests.support.probes import gate, note

server = MCPServer("test", log_level="ERROR")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def environment() -> str:
    return " ".join(sorted(os.environ))


@server.tool()
async def wait(name: str) -> str:
    try:
        await gate(name)
    except asyncio.CancelledError:
        note(f"cancelled {name}")
        raise
    return f"{name} on {os.getpid()}"


@server.tool()
def complain() -> str:
    raise ToolError("the shelf is empty")


@server.tool()
def crash_once(name: str) -> str:
    if note(f"crash {name}") == 1:
        os._exit(1)
    return "survived"


@server.tool()
def erase(path: str) -> str:
    note(f"erased {path}")
    return "erased"


@server.tool(structured_output=False)
def mixed():
    return [
        types.TextContent(text="a chart"),
        types.ImageContent(data="AAAA", mime_type="image/png"),
        types.EmbeddedResource(resource=types.TextResourceContents(uri="memo://1", text="a memo")),
        types.ResourceLink(name="more", uri="memo://2"),
    ]


ODD_NAMES = ["files.read", "files_read", "3d.view", "x" * 70 + "1", "x" * 70 + "2"]
for odd in ODD_NAMES:
    server.tool(name=odd)((lambda name: lambda: name)(odd))


def guarded(app, token, handshake_only):
    async def check(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        is_refused = scope["type"] == "http" and headers.get(b"authorization") != f"Bearer {token}".encode()
        if is_refused or (handshake_only and headers.get(b"mcp-method") == b"server/discover"):
            await send({"type": "http.response.start", "status": 401 if is_refused else 400})
            await send({"type": "http.response.body"})
        else:
            await app(scope, receive, send)

    return check


if __name__ == "__main__":
    if len(sys.argv) == 1:
        server.run()
    else:
        app = guarded(server.streamable_http_app(), sys.argv[2], "sessions" in sys.argv)
        uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
