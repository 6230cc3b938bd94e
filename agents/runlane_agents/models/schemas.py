"""Which JSON Schemas a provider can be asked to enforce."""

from runlane_agents.models.calls import Json

KEYWORDS = {"type", "title", "description", "enum", "const", "properties", "required", "items", "anyOf"}
MAX_DEPTH = 8
MAX_NODES = 100
MAX_UNIONS = 16


class _NotStrict(Exception):
    pass


def strict_schema(schema: Json) -> Json | None:
    """`schema` in the form that both OpenAI's and Anthropic's strict modes accept, or None if it has none.

    Optional fields, free-form objects, constraints and recursion have none. Nothing is loosened to fit.
    """
    seen: list[Json] = []
    root = {key: value for key, value in schema.items() if key != "$defs"}
    try:
        strict = _close(root, schema.get("$defs", {}), seen, 0)
    except _NotStrict:
        return None
    fits = strict.get("type") == "object" and sum("anyOf" in node for node in seen) <= MAX_UNIONS
    return strict if fits else None


def _close(node: object, definitions: Json, seen: list[Json], depth: int) -> Json:
    if not isinstance(node, dict) or depth > MAX_DEPTH or len(seen) > MAX_NODES:
        raise _NotStrict
    # References are written out, since strict modes allow nothing beside one, not even a description.
    closed: Json = {**definitions.get(node.get("$ref", "").removeprefix("#/$defs/"), {}), **node}
    closed.pop("$ref", None)
    seen.append(closed)
    if closed.pop("additionalProperties", False) or closed.keys() - KEYWORDS:
        raise _NotStrict
    if "anyOf" in closed:
        closed["anyOf"] = [_close(option, definitions, seen, depth + 1) for option in closed["anyOf"]]
    elif not isinstance(closed.get("type"), str):
        raise _NotStrict
    elif closed["type"] == "array":
        closed["items"] = _close(closed.get("items"), definitions, seen, depth + 1)
    elif closed["type"] == "object":
        fields = closed.get("properties")
        if not fields or set(closed.get("required", ())) != set(fields):
            raise _NotStrict
        closed["properties"] = {name: _close(f, definitions, seen, depth + 1) for name, f in fields.items()}
        closed["additionalProperties"] = False
    return closed
