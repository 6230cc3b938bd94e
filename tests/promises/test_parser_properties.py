"""Whatever bytes arrive, the parser gives a request or a refusal."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_core import from_json, to_json

from runlane_schemas.ids import ID_PATTERN
from runlane_schemas.requests import Request
from runlane_schemas.runs import Assignment
from runlane_workers.intake import Incoming

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)

scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
)
ids = st.from_regex(ID_PATTERN, fullmatch=True)
requests = st.fixed_dictionaries(
    {"agent": st.just("a"), "input": values, "id": ids},
    optional={
        "user_id": ids,
        "conversation_id": ids,
        "metadata": st.dictionaries(st.text(), values, max_size=3),
    },
)
names = st.sampled_from(
    [*Request.model_fields, "op", "run_id", "body", "headers", "properties", "content-type"]
)


def operation_for(raw):
    """As the store will get it, which also shows that it can be sent."""
    return from_json(to_json(Incoming(raw).delivery()))["message"]


@seeded
@given(st.binary() | st.dictionaries(names, values | st.sampled_from(["a", "cancel", "forget"])).map(to_json))
def test_any_message_becomes_an_operation(raw):
    operation = operation_for(raw)
    assert operation["op"] in ("accept", "refuse", "cancel", "forget")
    assert operation["op"] != "refuse" or operation["refusal"]["message"]


@seeded
@given(requests, st.data())
def test_a_request_cut_anywhere_is_refused_under_its_own_id_or_none(request, data):
    raw = to_json(request)
    operation = operation_for(raw[: data.draw(st.integers(0, len(raw) - 1))])
    assert operation["refusal"]["refused"] == "invalid_request"
    assert operation.get("id", request["id"]) == request["id"]


@seeded
@given(requests)
def test_a_valid_request_reaches_the_worker_exactly(request):
    operation = operation_for(json.dumps(request).encode())
    assert "refusal" not in operation
    assignment = Assignment.model_validate_json(operation["fields"]["request"])
    assert json.dumps({name: getattr(assignment, name) for name in request}) == json.dumps(request)


@seeded
@given(requests, values)
def test_the_digest_ignores_layout_and_nothing_else(request, other_input):
    def digest(request, **layout):
        return operation_for(json.dumps(request, **layout).encode())["fields"]["digest"]

    assert digest(request) == digest(request, sort_keys=True, indent=2, ensure_ascii=False)
    is_same = json.dumps(other_input, sort_keys=True) == json.dumps(request["input"], sort_keys=True)
    assert (digest(request) == digest(request | {"input": other_input})) == is_same
