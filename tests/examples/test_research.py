from examples.research import NOTES, Report, Research, researcher
from runlane.models import ModelError
from runlane.testing import ScriptedModel, call, run_agent


def test_a_lost_question_does_not_cost_the_report():
    model = ScriptedModel(
        [
            {"result": ["What is a list?", "What is a set?"]},
            call("search", word="queue"),
            "A simple queue.",
            ModelError("no answer"),
            "Lists are queues.",
        ]
    )
    run = run_agent(Research, "Redis types", model=model, agents=[researcher])
    assert run.output == Report(
        summary="Lists are queues.",
        findings={"What is a list?": "A simple queue."},
        unanswered=["What is a set?"],
    )
    assert NOTES[-1] in model.requests[2].messages[-1].content
