"""An agent's `Settings` and `PromptInput`: who may set which field, and how a prompt is filled."""

import re
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, GetJsonSchemaHandler, ValidationError
from pydantic_core import CoreSchema, to_json

from runlane_schemas.errors import Refused, did_you_mean, explain
from runlane_schemas.messages import as_text
from runlane_schemas.runs import Assignment, Preset

T = TypeVar("T")

PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")


class _Opened:
    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        return {**handler(schema), "x-open": True}


_OPENED = _Opened()
Open = Annotated[T, _OPENED]
"""Marks a field that a request may set: `tone: Open[str] = "plain"`."""


class NoValues(BaseModel, frozen=True):
    pass


_NO_VALUES = NoValues()


def _merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in over.items():
        both = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = _merge(merged[name], value) if both else value
    return merged


def _unwrapped(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """The type inside `X | None`, and its annotations."""
    if get_origin(hint) in (Union, UnionType):
        first, *others = (each for each in get_args(hint) if each is not NoneType)
        hint = hint if others else first
    return (hint.__origin__, hint.__metadata__) if get_origin(hint) is Annotated else (hint, ())


def _check_fields(model: type[BaseModel], values: Mapping[str, Any], under: str, *, trusted: bool) -> None:
    """Refuse unknown fields and, unless the values come from code or a preset, those that are not open."""
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    for name, value in values.items():
        field, path = fields.get(name), f"{under}.{name[:100]}"
        if field is None:
            raise Refused(f"unknown field {path!r}{did_you_mean(name, fields)}")
        nested, marks = _unwrapped(field.annotation)
        allowed = trusted or _OPENED in (*field.metadata, *marks)
        if isinstance(value, dict) and isinstance(nested, type) and issubclass(nested, BaseModel):
            _check_fields(nested, value, path, trusted=allowed)
        elif not allowed:
            raise Refused(f"{path}: the agent does not open this field to requests")


def _build(model: type[BaseModel], values: Mapping[str, Any], under: str) -> BaseModel:
    """Validate values, laid over the defaults of nested models so that a partial one loses none."""
    defaults = {
        field.alias or name: field.default.model_dump(by_alias=True)
        for name, field in model.model_fields.items()
        if isinstance(field.default, BaseModel) and (field.alias or name) in values
    }
    try:
        return model.model_validate_json(to_json(_merge(defaults, values)))
    except ValidationError as error:
        raise Refused(explain(error, under=under)) from None


def resolve(
    model: type[BaseModel], name: str, asked: Assignment, preset: Preset | None
) -> tuple[dict[str, Any], BaseModel]:
    """The preset's `settings` or `prompt_input` under the request's, as data and as the validated model."""
    given, saved = getattr(asked, name), getattr(preset, name, None) or {}
    if model is NoValues and not given and not saved:
        return given, _NO_VALUES
    _check_fields(model, given, name, trusted=asked.kind != "request")
    _check_fields(model, saved, name, trusted=True)
    merged = _merge(saved, given)
    return merged, _build(model, merged, name)


def fill(template: str, values: BaseModel) -> str:
    """One pass, so that braces in a value are never expanded."""
    fields = type(values).model_fields
    if not fields:
        return template
    return PLACEHOLDER.sub(lambda m: as_text(getattr(values, m[1])) if m[1] in fields else m[0], template)
