from enum import Enum
from typing import Any, Literal

import pytest
from jsonschema import validate
from pydantic import BaseModel, Field, create_model

from runlane_agents.models.schemas import strict_schema
from tests.models.mocks.server import require_strict


class Colour(Enum):
    RED = "red"


class Part(BaseModel):
    colour: Colour = Field(description="Its colour")
    title: Literal["bolt"]


class Tree(BaseModel):
    children: list["Tree"]


def test_a_plain_model_becomes_strict_and_means_the_same():
    schema = create_model("Order", parts=list[Part], spare=Part | None).model_json_schema()
    before = repr(schema)
    strict = strict_schema(schema)
    require_strict(strict)
    validate({"parts": [{"colour": "red", "title": "bolt"}], "spare": None}, strict)
    assert "$ref" not in repr(strict) and "Its colour" in repr(strict)
    assert repr(schema) == before


@pytest.mark.parametrize(
    "field", [(int, 3), (int, Field(ge=1)), dict[str, int], Any, list, tuple[int, str], Tree], ids=repr
)
def test_what_strict_modes_refuse_has_no_strict_form(field):
    assert strict_schema(create_model("Output", value=field).model_json_schema()) is None
