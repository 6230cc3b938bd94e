"""`run_agent`: the options that users' unit tests rest on."""

import json

import pytest

from runlane import Agent, BaseAgent, Context, Message, RunFailed, UsageError, tool
from runlane.models import ModelUnavailable, RateLimited
from runlane.testing import InProcessMemory, ScriptedModel, call, run_agent, run_agent_async
from tests.agents.helpers import MIRROR
from tests.support.models import ECHO, OBEY, calls


@tool(approval=True)
def pay(cents: int) -> str:
    return f"paid {cents}"


@tool(background=True)
def export() -> str:
    return "exported"


def file_away(ctx: Context, text: str) -> None:
    ctx.deps.append(text)


clerk = Agent("clerk", model="a-hosted-model", tools=[pay, export], accepts_files=True)


class Boss(BaseAgent):
    key = "boss"

    async def process(self, input, ctx):
        ctx.defer(file_away, answer := await ctx.run(clerk, input))
        return answer


def test_a_model_by_name_is_never_called():
    with pytest.raises(RunFailed, match="pass run_agent a model"):
        run_agent(clerk, "hello")


def test_what_is_missing_is_named():
    with pytest.raises(UsageError, match="approve=True"):
        run_agent(clerk, calls(("pay", {"cents": 1})), model=OBEY)
    with pytest.raises(UsageError, match=r"agents=\["):
        run_agent(Boss, "hello", model=ECHO)
    with pytest.raises(UsageError, match="did you mean 'deps'"):
        run_agent(clerk, "hello", dep=1)


def test_a_function_decides_each_approval():
    asked = calls(("pay", {"cents": 1}), ("pay", {"cents": 900}))
    run = run_agent(clerk, asked, model=OBEY, approve=lambda call: call.arguments["cents"] < 100)
    assert run.text == run.output == "paid 1 | this call was denied: no reason was given"
    assert [each.name for each in run.tool_calls] == ["pay", "pay"]


@pytest.mark.parametrize("fault", [ModelUnavailable("down"), RateLimited("slow down", 500)])
async def test_waits_are_skipped_and_a_broken_stream_is_withdrawn(fault):
    async def script(request):
        yield "so "
        yield fault if len(model.requests) < 6 else "done"

    model = ScriptedModel(script)
    assert (await run_agent_async(clerk, "hello", model=model)).text == "so done"


@pytest.mark.parametrize(("run_jobs", "expected"), [(False, []), (True, ["you said hi"])])
def test_jobs_are_listed_and_run_only_when_asked(run_jobs, expected):
    filed = []
    run = run_agent(Boss, "hi", model=ECHO, agents=[clerk], deps=filed, run_jobs=run_jobs)
    assert ([job.input for job in run.jobs], filed) == ([{"text": "you said hi"}], expected)


async def test_background_tools_and_notes_reach_the_memory():
    memory = InProcessMemory([Message(role="user", content="earlier")])
    model = ScriptedModel([call("export"), "started", "the notes"])
    await run_agent_async(clerk, "export it", model=model, memory=memory, run_jobs=True)
    assert memory.page.messages()[-1].content.endswith("finished: exported")
    assert (await memory.summary()).text == "the notes"


def test_files_are_read_and_shown():
    files = {"terms.txt": b"free returns", "logo.png": b"\x89"}
    asked = calls(("read_file", {"file_id": "file-1"}))
    assert run_agent(clerk, asked, model=OBEY, files=files).output == "free returns"
    assert json.loads(run_agent(clerk, "", model=MIRROR, files=files).output)["images"] == [
        ["image/png", "89"]
    ]
