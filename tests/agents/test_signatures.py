"""Any reasonable Python callable makes a tool."""

import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import partial, wraps
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field

from runlane import Agent, Context, tool
from tests.agents.helpers import MIRROR
from tests.support.models import OBEY, calls


async def lifespan():
    yield {"shelf": "top"}


class Size(Enum):
    SMALL = "s"


class Node(BaseModel):
    children: list["Node"] = []


class Aliased(BaseModel):
    order_id: int = Field(alias="orderId")


@dataclass
class Span:
    start: date


def typed(size: Size, span: Span, id: UUID, price: Decimal, pair: tuple[int, str], tags: set[str]) -> str:
    return " ".join(type(each).__name__ for each in (size, span.start, id, price, pair, tags))


def documented(city: str, unit: Literal["c", "f"] = "c", days: Annotated[int, Field(gt=0)] = 1):
    """Forecast the weather.

    It is rarely right.

    Args:
        city: Where to look.
    """
    return [city, unit, days]


def awkward(json: int, _id: int, model_config: int, schema: int, *, self: int = 5):
    return json + _id + model_config + schema + self


def field_default(count: int = Field(3, description="How many.", le=5)):
    return count


def mutable_default(items: list[int] = []):  # noqa: B006
    items.append(1)
    return items


def untyped(value, ctx):
    return [value, ctx.deps["shelf"]]


def quoted(context: "Context[dict[str, str]]", node: "Node") -> "int":
    return len(node.children) + len(context.deps)


def optional_context(ctx: Context | None = None):
    return ctx.deps["shelf"]


def echo_aliased(order: Aliased) -> Aliased:
    return order


def scale(factor: int, value: int) -> int:
    """Scale a value."""
    return factor * value


def passing(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@passing
async def wrapped(ctx: Context, value: int) -> int:
    return value


class Shelf:
    def count(self, item: str) -> int:
        return len(item)

    async def __call__(self, item: str) -> str:
        return item.upper()


class Opaque:
    pass


def returns(kind: str):
    return {
        "zero": 0,
        "false": False,
        "empty": "",
        "date": date(2030, 1, 2),
        "keys": {1: Decimal("1.10")},
        "generator": (number for number in range(3)),
        "opaque": Opaque(),
        "binary": b"\xff\xfe",
        "surrogate": "\ud800",
    }[kind]


TOOLS = [
    *(typed, documented, awkward, field_default, mutable_default, untyped, quoted, echo_aliased, wrapped),
    *(returns, Shelf().count, tool(lambda: 7, name="seven")),
]
caller = Agent("caller", model=OBEY, tools=TOOLS)
lister = Agent("lister", model=MIRROR, tools=TOOLS)

TYPED = {
    "size": "s",
    "span": {"start": "2030-01-02"},
    "id": "0" * 32,
    "price": 1.5,
    "pair": [1, "a"],
    "tags": [],
}


@pytest.mark.parametrize(
    ("name", "arguments", "result"),
    [
        ("typed", TYPED, "Size date UUID Decimal tuple set"),
        ("documented", {"city": "Oslo"}, '["Oslo","c",1]'),
        ("documented", {"city": "", "days": 0}, "invalid arguments: days: Input should be greater than 0"),
        ("awkward", {"json": 1, "_id": 2, "model_config": 3, "schema": 4}, "15"),
        ("field_default", {}, "3"),
        ("field_default", {"count": 4}, "4"),
        ("mutable_default", {}, "[1]"),
        ("mutable_default", {}, "[1]"),
        ("untyped", {"value": {"a": None}}, '[{"a":null},"top"]'),
        ("quoted", {"node": {"children": [{}, {"children": [{}]}]}}, "3"),
        ("echo_aliased", {"order": {"orderId": 7}}, '{"orderId":7}'),
        ("wrapped", {"value": 2}, "2"),
        ("count", {"item": "tea"}, "3"),
        ("seven", {}, "7"),
        ("returns", {"kind": "zero"}, "0"),
        ("returns", {"kind": "false"}, "false"),
        ("returns", {"kind": "empty"}, ""),
        ("returns", {"kind": "date"}, "2030-01-02"),
        ("returns", {"kind": "keys"}, '{"1":"1.10"}'),
        ("returns", {"kind": "generator"}, "[0,1,2]"),
    ],
)
def test_arguments_and_results_cross_as_their_types(client, name, arguments, result):
    assert client.send(caller, calls((name, arguments))).result() == result


@pytest.mark.parametrize("kind", ["opaque", "binary", "surrogate"])
def test_a_result_that_json_cannot_carry_is_an_error_for_the_model(client, kind):
    assert "Error" in client.send(caller, calls(("returns", {"kind": kind}))).result()


def test_the_schema_comes_from_the_signature_and_the_docstring(client):
    tools = json.loads(client.send(lister, "").result())["tools"]
    description, schema = tools["documented"]
    assert description == "Forecast the weather.\n\nIt is rarely right."
    assert schema["required"] == ["city"]
    assert schema["properties"]["city"] == {"type": "string", "description": "Where to look."}
    assert schema["properties"]["unit"]["enum"] == ["c", "f"]
    assert tools["field_default"][1]["properties"]["count"]["description"] == "How many."
    assert [list(tools[name][1]["properties"]) for name in ("untyped", "quoted")] == [["value"], ["node"]]


@pytest.mark.parametrize(
    ("target", "visible"),
    [
        (partial(scale, 2), ["value"]),
        (partial(scale, factor=2), ["value"]),
        (Shelf(), ["item"]),
        (optional_context, []),
    ],
)
def test_the_model_sees_only_the_parameters_that_are_its_to_fill(target, visible):
    properties = tool(target, name="made").parameters["properties"]
    assert list(properties) == visible
    assert all("type" in each for each in properties.values())


def test_a_decorated_function_can_still_be_called():
    assert tool(approval=True)(scale)(2, value=3) == 6
