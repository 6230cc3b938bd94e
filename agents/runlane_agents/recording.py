"""Turns arguments and exceptions into what a journal keeps, and exceptions back again."""

import dataclasses
import sys
from collections.abc import Mapping, Set
from contextlib import suppress
from functools import reduce
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from runlane_schemas.errors import printable
from runlane_schemas.ids import digest
from runlane_schemas.requests import canonical
from runlane_schemas.runs import RecordedError

_RECORDED = "_runlane_recorded"


def fingerprint(arguments: Any) -> str:
    """A digest that is the same in every process. An object that is not data counts by its type."""
    return digest(canonical(_as_data(arguments)))


def _as_data(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(key): _as_data(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_data(each) for each in value]
    if isinstance(value, Set):
        return sorted(canonical(_as_data(each)) for each in value)
    if isinstance(value, BaseModel):
        # Defaults are left out: one from a factory, such as the time, differs on every attempt.
        return {name: _as_data(each) for name, each in value if name in value.model_fields_set}
    if dataclasses.is_dataclass(value):
        return {field.name: _as_data(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, float | bytes):
        return repr(value)
    if hasattr(value, "__next__"):  # reading an iterator would use it up
        return type(value).__name__
    return to_jsonable_python(value, fallback=lambda other: type(other).__name__)


def record_error(error: BaseException) -> RecordedError:
    if not isinstance(error, Exception):
        error = RuntimeError(f"{type(error).__name__}({error}) was raised")
    return RecordedError(
        classes=[(cls.__module__, cls.__qualname__) for cls in type(error).__mro__[:-2]],
        message=printable(str(error)),
        args=list(error.args) if all(map(_is_plain, error.args)) else [],
        attributes={name: value for name, value in vars(error).items() if _is_plain(value)},
    )


def _is_plain(value: object) -> bool:
    return value is None or type(value) in (int, bool) or (type(value) is str and printable(value) == value)


def rebuild_error(recorded: RecordedError) -> Exception:
    """An exception of the nearest loaded class that gives the recorded message. Nothing is imported."""
    error = next(filter(None, (_rebuild_as(*cls, recorded) for cls in recorded.classes)), None)
    error = error or Exception(recorded.message)
    setattr(error, _RECORDED, True)
    return error


def _rebuild_as(module: str, name: str, recorded: RecordedError) -> Exception | None:
    for args in (recorded.args, [recorded.message]):
        with suppress(Exception):  # a class may need more than what was kept
            cls: Any = reduce(getattr, name.split("."), sys.modules[module])
            if not issubclass(cls, Exception):
                return None
            error: Exception = cls.__new__(cls, *args)
            error.args = tuple(args)
            vars(error).update(recorded.attributes)
            if str(error) == recorded.message:
                return error
    return None


def is_recorded(error: BaseException) -> bool:
    """Whether the error is a step's recorded outcome, which every replay would raise again."""
    return hasattr(error, _RECORDED)
