"""The files in schemas/ are current, and agree with what Runlane takes and gives."""

import json

import pytest
from jsonschema import Draft202012Validator

from runlane import Agent, BaseAgent, Refused, TransientError, tool
from runlane.testing import Reply, ScriptedModel
from runlane_schemas.__main__ import documents
from runlane_schemas.requests import validate
from tests.support.deployment import ROOT
from tests.support.models import OBEY, calls, first
from tests.support.probes import note


def refund(amount: int) -> int:
    """Give money back."""
    return amount


async def _stumbles(request):
    yield Reply(reasoning="hm", text="well")
    if note("stumble") == 1:
        raise TransientError("the line dropped")


clerk = Agent("clerk", model=OBEY, tools=[tool(refund, approval=True)])


class Thinker(BaseAgent):
    key = "thinker"
    model = ScriptedModel(_stumbles)

    async def process(self, input, ctx):
        ctx.emit({"half": "way"})
        return (await ctx.llm.chat(input)).output


def validator(name):
    return Draft202012Validator(json.loads((ROOT / "schemas" / f"{name}.json").read_text()))


def test_the_files_are_current():
    stored = {path.name: path.read_text() for path in (ROOT / "schemas").glob("*.json")}
    assert stored == documents(), "run `make schemas`"
    for text in stored.values():
        Draft202012Validator.check_schema(json.loads(text))


def test_every_type_of_event_that_a_worker_logs_is_valid(served, client):
    approved, cancelled = (client.send("clerk", calls(("refund", {"amount": 1}))) for _ in range(2))
    approved.approve(first(approved, "waiting").call_id)
    cancelled.cancel()
    schema, seen = validator("event"), set()
    for run in (approved, cancelled, client.send("thinker", "hi", user_id=7), client.send("thinker", [])):
        run.final(30)
        for _, entry in served.redis.xrange(served.key(f"events:{run.id}")):
            schema.validate(event := json.loads(entry[b"event"]))
            seen.add(event["type"])
    definitions = schema.schema["$defs"].values()
    assert seen == {
        each["properties"]["type"]["const"] for each in definitions if "type" in each["properties"]
    }


ASK = {"agent": "support", "input": "Where is order 7?"}


@pytest.mark.parametrize(
    ("message", "is_valid"),
    [
        (ASK, True),
        (ASK | {"input": None, "id": 7, "user_id": "ada@example.com", "conversation_id": None}, True),
        (ASK | {"not_before": "2030-01-01T00:00:00Z", "timeout": 5, "priority": "low", "files": ["f"]}, True),
        ({"agent": "support"}, False),
        (ASK | {"agent": "no spaces"}, False),
        (ASK | {"id": "no spaces"}, False),
        (ASK | {"id": "~derived"}, False),
        (ASK | {"conversation": "c1"}, False),
        (ASK | {"timeout": 0}, False),
        (ASK | {"on_busy": "wait"}, False),
        ({"op": "cancel", "run_id": "~derived"}, True),
        ({"op": "approve", "run_id": 7, "call_id": "c", "approved": False, "reason": "no"}, True),
        ({"op": "forget", "user_id": 7, "conversation_id": None}, True),
        ({"run_id": "r"}, False),
        ({"op": "approve", "run_id": "r", "call_id": "c", "approved": "yes"}, False),
        ({"op": "forget"}, False),
        ({"op": "forget", "user_id": "u", "conversation_id": "c"}, False),
    ],
)
def test_the_schemas_and_the_parser_agree(message, is_valid):
    assert (validator("request").is_valid(message) or validator("command").is_valid(message)) == is_valid
    if is_valid:
        validate(message)
    else:
        with pytest.raises(Refused):
            validate(message)
