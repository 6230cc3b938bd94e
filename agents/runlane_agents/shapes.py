"""Types as models need them: tool arguments and structured output must be JSON objects."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, create_model

ANY: TypeAdapter[Any] = TypeAdapter(Any)


@lru_cache(maxsize=1024)
def adapter_for(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(hint)


@dataclass(frozen=True)
class ObjectShape:
    schema: dict[str, Any]
    adapter: TypeAdapter[Any]
    wrapper_field: str | None

    def parse(self, json: str | bytes) -> Any:
        value = self.adapter.validate_json(json)
        return getattr(value, self.wrapper_field) if self.wrapper_field else value


@lru_cache(maxsize=1024)
def object_shape(hint: Any, wrapper_field: str) -> ObjectShape:
    """The type itself if it is an object, else an object with the type as its one field."""
    schema = adapter_for(hint).json_schema()
    if schema.get("type") == "object":
        return ObjectShape(schema, adapter_for(hint), None)
    fields: dict[str, Any] = {wrapper_field: (hint, ...)}
    wrapper = create_model(wrapper_field.title(), **fields)
    return ObjectShape(wrapper.model_json_schema(), TypeAdapter(wrapper), wrapper_field)
