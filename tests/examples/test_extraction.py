from decimal import Decimal

import pytest

from examples.extraction import DOCUMENTS, extract
from runlane import RunFailed
from runlane.testing import ScriptedModel, run_agent


def invoice(*amounts):
    lines = [{"description": "item", "amount": amount} for amount in amounts]
    return {"number": "B-7", "due": None, "lines": lines, "total": "16.00"}


def test_a_wrong_sum_goes_back_to_the_model():
    model = ScriptedModel([invoice("9.90"), invoice("9.90", "6.10")])
    run = run_agent(extract, DOCUMENTS[1], model=model)
    assert [line.amount for line in run.output.lines] == [Decimal("9.90"), Decimal("6.10")]
    assert "the lines add up to 9.90" in model.requests[-1].messages[-1].content


def test_a_sum_that_stays_wrong_fails_the_run():
    with pytest.raises(RunFailed) as failed:
        run_agent(extract, DOCUMENTS[1], model=ScriptedModel(lambda request: invoice("9.90")))
    assert failed.value.code == "invalid_output"
