"""Finds an agent's input and output types, through any depth of subclassing."""

from typing import Any, TypeVar, get_args, get_origin

from typing_extensions import NoDefault

from runlane_agents.agent import AnyAgent, BaseAgent, In, Out


def io_types(agent: AnyAgent) -> tuple[Any, Any]:
    """The input and output types: an instance's own, or the generic parameters of its class."""
    if own := getattr(agent, "types", None):
        return own[0], own[1]
    bound = _bindings(agent if isinstance(agent, type) else type(agent))
    return _substitute(bound[0], {}), _substitute(bound[1], {})


def _bindings(cls: type) -> tuple[Any, ...]:
    """BaseAgent's two parameters, in terms of `cls`'s own."""
    if cls is BaseAgent:
        return In, Out
    found = []
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        origin = get_origin(base) or base
        if isinstance(origin, type) and issubclass(origin, BaseAgent):
            given = dict(zip(getattr(origin, "__parameters__", ()), get_args(base), strict=False))
            found.append(tuple(_substitute(each, given, keep=True) for each in _bindings(origin)))
    return next((each for each in found if each != (In, Out)), found[0])


def _substitute(hint: Any, given: dict[Any, Any], *, keep: bool = False) -> Any:
    if isinstance(hint, TypeVar):
        default = getattr(hint, "__default__", NoDefault)
        return given.get(hint, hint if keep else Any if default is NoDefault else default)
    generic = getattr(hint, "__pydantic_generic_metadata__", None)
    free = generic["parameters"] if generic else get_origin(hint) and getattr(hint, "__parameters__", ())
    return hint[tuple(_substitute(each, given, keep=keep) for each in free)] if free else hint
