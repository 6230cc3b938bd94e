"""`python -m runlane_schemas FOLDER` writes the wire contract there as JSON Schema."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from runlane_schemas.events import EVENTS
from runlane_schemas.requests import Command, Request


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        """A title that repeats the field's name makes code generators invent a type for it."""
        return False


def documents() -> dict[str, str]:
    """Each file's text, by its name."""
    schemas = {
        "request": _schema(TypeAdapter(Request), "Runlane request"),
        "command": _commands(),
        "event": _events(),
    }
    return {f"{name}.json": json.dumps(schema, indent=2) + "\n" for name, schema in schemas.items()}


def _schema(adapter: TypeAdapter[Any], title: str) -> dict[str, Any]:
    schema = adapter.json_schema(schema_generator=_Generator)
    schema.pop("discriminator", None)  # OpenAPI's keyword, which strict validators refuse
    return {"$schema": _Generator.schema_dialect, "title": title} | schema | {"title": title}


def _commands() -> dict[str, Any]:
    schema = _schema(TypeAdapter(Command), "Runlane command")
    for command in schema["$defs"].values():  # `op` has a default only in Python
        del command["properties"]["op"]["default"]
        command["required"] = ["op", *command.get("required", ())]
    schema["$defs"]["Forget"]["oneOf"] = [
        {"required": [name], "properties": {name: {"not": {"type": "null"}}}}
        for name in ("user_id", "conversation_id")
    ]
    return schema


def _events() -> dict[str, Any]:
    note = "A later release may add fields and types. Ignore those that you don't know."
    return _schema(EVENTS, "Runlane event") | {"description": note}


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        sys.exit("usage: python -m runlane_schemas FOLDER, where FOLDER exists")
    for name, text in documents().items():
        Path(sys.argv[1], name).write_text(text)
