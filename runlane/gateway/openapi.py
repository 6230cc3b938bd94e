"""Describes what FastAPI cannot see: bodies that go through Runlane's own parser, and event streams."""

from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter

Schema = dict[str, Any]


def schema_of(shape: Any) -> Schema:
    return TypeAdapter(shape).json_schema(ref_template="#/components/schemas/{model}")


def takes(shape: Any, *, required: bool = True) -> Schema:
    """A route's `openapi_extra`, for a JSON body."""
    content = {"application/json": {"schema": schema_of(shape)}}
    return {"requestBody": {"required": required, "content": content}}


def describe(app: FastAPI, *, has_token: bool) -> Schema:
    document = app.openapi()
    components = document["components"]
    _hoist_definitions(document["paths"], components["schemas"])
    if has_token:
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
    return document


def _hoist_definitions(node: Any, schemas: Schema) -> None:
    if isinstance(node, dict):
        for name, schema in node.pop("$defs", {}).items():
            schemas.setdefault(name, schema)
        for child in node.values():
            _hoist_definitions(child, schemas)
