"""The model of `runlane dev` when none is configured. It can answer any agent."""

from typing import Any

from runlane.testing import call
from runlane.testing.scripted import Piece
from runlane_agents.models.base import ModelRequest
from runlane_schemas.errors import Refused
from runlane_schemas.requests import read_json

MAX_ECHO_CHARS = 300
MAX_DEPTH = 8
_PLAIN = {"string": "text", "boolean": False, "null": None}
_FORMATS = {
    "date": "2000-01-01",
    "date-time": "2000-01-01T00:00:00Z",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def reply(request: ModelRequest) -> Piece:
    """Tools have effects, so one is called only when asked for, as in `find_order {"order_id": 7}`."""
    last, tools = request.messages[-1], [each.name for each in request.tools]
    name, _, rest = last.content.strip().partition(" ")
    if last.role == "user" and name in tools and (arguments := _object(rest or "{}")) is not None:
        return call(name, **arguments)
    if schema := request.output_schema:
        return dict(_example(schema, schema.get("$defs", {})))
    heard = last.content[:MAX_ECHO_CHARS]
    if last.role == "tool":
        return f"(scripted) {last.name} returned: {heard}"
    hint = f"\nTo call a tool, send its name and its arguments as JSON: {tools[0]} {{...}}" if tools else ""
    return f"(scripted) You said: {heard}{hint}"


def _object(text: str) -> dict[str, Any] | None:
    try:
        value = read_json(text.encode())
    except Refused:
        return None
    return value if isinstance(value, dict) else None


def _example(schema: dict[str, Any], definitions: dict[str, Any], depth: int = 0) -> Any:
    """The least that has the schema's shape, with one item in an outer list. It may break a pattern."""

    def of(part: dict[str, Any]) -> Any:
        return _example(part, definitions, depth + 1) if depth < MAX_DEPTH else None

    match schema:
        case {"$ref": str(reference)}:
            return of(definitions[reference.rpartition("/")[2]])
        case {"const": value} | {"default": value} | {"enum": [value, *_]}:
            return value
        case {"anyOf": [*options]} | {"oneOf": [*options]}:  # null ends a recursion
            return None if {"type": "null"} in options else of(options[0])
        case {"type": "object"}:
            return {name: of(schema["properties"][name]) for name in schema.get("required", ())}
        case {"type": "array"}:
            count = schema.get("minItems", int(depth <= 1 and schema.get("maxItems") != 0))
            return [of(schema.get("items", {}))] * count
        case {"type": "integer" | "number"}:
            return schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
    return _FORMATS.get(schema.get("format", "")) or _PLAIN.get(str(schema.get("type")))
