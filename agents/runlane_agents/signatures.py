"""Reads a function's parameters: those that the model fills, and those that Runlane does."""

import inspect
from collections.abc import Callable
from functools import partial
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args, get_origin, get_type_hints

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic_core import to_json

from runlane_agents import threads
from runlane_schemas.errors import ToolError, UsageError, explain

if TYPE_CHECKING:
    from runlane_agents.context import Context


class Signature:
    def __init__(
        self, function: Callable[..., Any], name: str | None, settings: type[BaseModel] | None
    ) -> None:
        inner = function.func if isinstance(function, partial) else function
        self.function, self.name = function, name or getattr(inner, "__name__", type(inner).__name__)
        definition = inner if inspect.isroutine(inner) or isinstance(inner, type) else type(inner).__call__
        docstring = docstring_parser.parse(inspect.getdoc(definition if definition.__doc__ else inner) or "")
        self.description = (docstring.description or "").strip()
        self.settings = settings
        self._context = self._settings = ""
        self._visible: list[str] = []
        try:
            notes = {param.arg_name: param.description for param in docstring.params}
            fields = self._fields(get_type_hints(definition, include_extras=True), notes)
            self._model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
            self.schema: dict[str, Any] = self._model.model_json_schema()
        except (NameError, PydanticUserError) as error:
            cause = str(error).partition(". ")[0].splitlines()[0]
            raise UsageError(
                f"the parameters of {self.name!r} need types that JSON can carry: {cause}"
            ) from None
        for each in (self.schema, *self.schema["properties"].values()):
            each.pop("title", None)

    def _fields(self, hints: dict[str, Any], notes: dict[str, str | None]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(self.function).parameters.items():
            hint = hints.get(name, Any)
            # The model must not override what a partial binds.
            if name in getattr(self.function, "keywords", ()):
                continue
            if _is_context(hint) or (name == "ctx" and hint is Any):
                self._context = name
            elif hint is self.settings:
                self._settings = name
            else:
                # The field gets a neutral name, as a parameter may be called `json` or `_id`.
                fields[f"p{len(fields)}"] = self._field(parameter, hint, notes.get(name))
                self._visible.append(name)
        return fields

    def _field(self, parameter: inspect.Parameter, hint: Any, note: str | None) -> tuple[Any, Any]:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise UsageError(f"{self.name!r} takes {parameter}; give it parameters that have names")
        field = Field(alias=parameter.name, description=note) if note else Field(alias=parameter.name)
        has_default = parameter.default is not parameter.empty
        return Annotated[hint, field], parameter.default if has_default else ...

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            parsed = self._model.model_validate_json(to_json(arguments))
        except ValidationError as error:
            raise ToolError(f"invalid arguments: {explain(error, known=self._visible)}") from None
        return dict(zip(self._visible, vars(parsed).values(), strict=True))

    async def invoke(self, ctx: "Context", arguments: dict[str, Any]) -> Any:
        values = self.parse(arguments)
        if self._context:
            values[self._context] = ctx
        if self.settings and self._settings:  # a tool given only to `chat` has no field, so takes defaults
            values[self._settings] = getattr(ctx.settings, self.name, None) or self.settings()
        return await threads.call(self.function, **values)


def _is_context(hint: Any) -> bool:
    from runlane_agents.context import Context  # which imports this module

    if get_origin(hint) in (Union, UnionType):
        return any(map(_is_context, get_args(hint)))
    return (get_origin(hint) or hint) is Context
