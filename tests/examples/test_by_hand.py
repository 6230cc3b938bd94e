"""Each example, run as its docstring says: a real worker, and the module as a script."""

import json
import subprocess
import sys
from contextlib import ExitStack

import pytest

from examples.extraction import DOCUMENTS
from runlane.models import ModelError
from runlane.testing import ScriptedModel, call, serve_model
from tests.support.deployment import ROOT


@pytest.fixture
def serve(deploy):
    """Starts an example's worker on a scripted model, and gives what runs its script."""
    deployment = deploy(model="scripted")

    def serve(module, script):
        url = servers.enter_context(serve_model(ScriptedModel(script)))
        deployment.worker(module=module, env={"OPENAI_BASE_URL": url})

        def run(*arguments, typed=""):
            command, env = [sys.executable, "-m", module, *arguments], deployment.environment()
            done = subprocess.run(
                command, cwd=ROOT, env=env, input=typed, capture_output=True, text=True, timeout=60
            )
            return done.stderr if done.returncode else done.stdout

        return run

    with ExitStack() as servers:
        yield serve


def test_support_chat(serve):
    def script(request):
        last = request.messages[-1]
        if last.role == "tool":
            return f"Outcome: {last.content}"
        return call("refund", order_id=7, reason="broken") if request.tools else "notes"

    printed = serve("examples.support_chat", script)(typed="Order 7 came broken\nn\nPlease\ny\n")
    _, denied, approved = printed.splitlines()
    assert denied.startswith("Allow refund") and "Outcome: this call was denied" in denied
    assert approved.endswith("Outcome: refunded 2400 cents")


def test_extraction_repeats_only_what_failed(serve):
    asked = []

    def script(request):
        asked.append(number := DOCUMENTS.index(request.messages[0].content))
        if number == 1 and asked.count(1) == 1:
            return ModelError("not now")
        lines = [{"description": "item", "amount": "1.50"}]
        return {"number": f"N-{number}", "due": "2030-03-01", "lines": lines, "total": "1.50"}

    run = serve("examples.extraction", script)
    assert "not now" in run()
    assert run().splitlines() == [f"N-{number} 2030-03-01 1.50" for number in range(3)]
    assert sorted(asked) == [0, 1, 1, 2]


def test_research(serve):
    def script(request):
        last = request.messages[-1]
        if request.system.startswith("List"):
            return {"result": last.content.split()}
        if request.tools:
            return json.loads(last.content)[0] if last.role == "tool" else call("search", word=last.content)
        return "Both work."

    questions, brace, rest = serve("examples.research", script)("queue", "replay").partition("{")
    report = json.loads(brace + rest)
    assert questions == "Researching:\n- queue\n- replay\n"
    assert (report["summary"], report["unanswered"]) == ("Both work.", [])
    assert [each.split()[1] for each in report["findings"].values()] == ["list", "stream"]
