import asyncio
import json
from collections import deque
from dataclasses import dataclass, field
from functools import cache

from aiohttp import web
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from pydantic import TypeAdapter

from runlane.testing.scripted import Reply

KEY = "key-0123456789-secret"
HANG, DROP = object(), object()


class Rejected(Exception):
    pass


def require(condition, complaint):
    if not condition:
        raise Rejected(complaint)


@dataclass
class Raw:
    """A response as it is: each piece is bytes to write, an event to wait for, HANG or DROP."""

    pieces: list
    status: int = 200
    headers: dict = field(default_factory=lambda: {"Content-Type": "text/event-stream"})


def json_response(status, body, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Raw([json.dumps(body).encode()], status, {"Content-Type": "application/json", **headers})


def sse(event, named=False):
    name = f"event: {event['type']}\n" if named else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()


def halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def nodes(value):
    """Every object inside a JSON value."""
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from nodes(inner)


@cache
def _validator(params):
    schema = TypeAdapter(params).json_schema()
    for definition in (schema, *schema["$defs"].values()):
        if "properties" in definition:
            definition["additionalProperties"] = False
    return Draft202012Validator(schema)


def require_shape(body, params):
    """Hold a body to the SDK's own description of the request, with no unknown field."""
    error = best_match(_validator(params).iter_errors(body))
    require(error is None, error and f"{error.json_path}: {error.message}")


def require_strict(schema):
    for node in nodes(schema):
        require(not node.keys() & {"default", "minimum", "maxLength", "oneOf"}, "keyword not permitted")
        if node.get("type") == "object":
            require(node.get("additionalProperties") is False, "additionalProperties must be false")
            require(set(node["required"]) == set(node["properties"]), "every property must be required")


class MockServer:
    """Answers each valid request with the next of `replies`: a `Reply` in its own format, or a `Raw`."""

    def __init__(self, protocol):
        self.protocol = protocol
        self.replies, self.bodies, self.requests, self.peers = deque(), [], [], set()
        self.hung, self.disconnected = asyncio.Event(), asyncio.Event()
        self.arrived = asyncio.Condition()
        self.app = web.Application()
        self.app.router.add_post(protocol.path, self.handle)

    def will(self, *replies):
        self.replies.extend(replies)

    async def handle(self, request):
        self.bodies.append(body := await request.json())
        self.requests.append(request)
        self.peers.add(request.transport.get_extra_info("peername"))
        async with self.arrived:
            self.arrived.notify_all()
        reply = self.reply_to(request, body)
        response = web.StreamResponse(status=reply.status, headers=reply.headers)
        await response.prepare(request)
        for piece in reply.pieces:
            if piece is DROP:
                request.transport.close()
            elif piece is HANG:
                await self.hang()
            elif isinstance(piece, asyncio.Event):
                await piece.wait()
            else:
                await response.write(piece)
                await asyncio.sleep(0)
        return response

    def reply_to(self, request, body):
        header, form = self.protocol.auth
        if (given := request.headers.get(header)) != form.format(KEY):
            return self.protocol.error(401, f"Incorrect API key provided: {given}")
        try:
            self.protocol.check(body)
        except Rejected as complaint:
            return self.protocol.error(400, f"the mock refuses this request: {complaint}")
        reply = self.replies.popleft() if self.replies else Reply("Fine")
        return reply if isinstance(reply, Raw) else Raw(self.protocol.stream(reply))

    async def hang(self):
        self.hung.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.disconnected.set()
