"""`ctx.llm.chat` and its neighbours: streaming, structured output, progress, jobs, children and budgets."""

import asyncio
import json
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from runlane import Agent, BaseAgent, Budget, ChildFailed, Context, tool
from runlane.models import Usage
from runlane.testing import Reply, ScriptedModel, call
from tests.agents.helpers import CodeOnly, failure, progress
from tests.support.models import ECHO, OBEY, calls, of_type, text_of
from tests.support.probes import gate, note, until

TEN = ScriptedModel(lambda request: Reply("ok", usage=Usage(input_tokens=7, output_tokens=3)))


def _in_turn(request):
    """The prompt lists the answers to give; the last is repeated."""
    answers, given = json.loads(request.messages[0].content), len(request.messages) // 2
    note(f"told {request.messages[-1].content.splitlines()[0]}")
    return answers[min(given, len(answers) - 1)]


IN_TURN = ScriptedModel(_in_turn)


class Colour(Enum):
    RED = "red"


class Tree(BaseModel):
    branches: list["Tree"] = []


class Invoice(BaseModel):
    total: int = Field(alias="Total")
    due: date | None = None


@dataclass
class Pair:
    left: int


OUTPUTS = {
    "model": (Invoice, '{"Total": 3, "due": "2030-01-02"}', Invoice(Total=3, due=date(2030, 1, 2))),
    "fenced": (Pair, '```json\n{"left": 1}\n```', Pair(1)),
    "list": (list[Pair], '{"result": [{"left": 1}]}', [Pair(1)]),
    "bool": (bool, '{"result": false}', False),
    "enum": (Colour, '{"result": "red"}', Colour.RED),
    "literal": (Literal["a", "b"], '{"result": "b"}', "b"),
    "optional": (Pair | None, '{"result": null}', None),
    "dict": (dict[str, int], '{"a": 1}', {"a": 1}),
    "bounded": (Annotated[int, Field(gt=0)], '{"result": 2}', 2),
    "recursive": (Tree, '{"result": {"branches": [{}]}}', Tree(branches=[Tree()])),
}


class Shaped(BaseAgent):
    key = "shaped"
    model = IN_TURN

    async def process(self, input, ctx):
        output, answer, _ = OUTPUTS[input]
        return repr((await ctx.llm.chat([answer], output=output, output_retries=0)).output)


async def is_even(ctx, pair):
    if pair.left % 2:
        raise ValueError(f"{ctx.user_id} wants an even number")


def is_polite(text):
    if "please" not in text:
        raise ValueError("say please")


even = Agent("even", model=IN_TURN, output=Pair, validators=[is_even], output_retries=2)
polite = Agent("polite", model=IN_TURN, validators=[is_polite])
cut_short = Agent("cut_short", model=ScriptedModel(lambda _: Reply("{", finish_reason="length")), output=Pair)
thinker = Agent("thinker", model=ScriptedModel(lambda request: Reply("four", reasoning="two and two")))


async def consult(ctx: Context) -> str:
    ctx.emit({"day": date(2030, 1, 2)})
    return (await ctx.llm.chat("inside", model=ECHO)).output


class Quiet(BaseAgent):
    key = "quiet"
    model = ECHO

    async def process(self, input, ctx):
        ctx.emit("begun")
        await ctx.run(spender, "")  # so that everything above is replayed
        await ctx.llm.chat("aside", stream=False)
        await ctx.llm.chat(calls("consult"), model=OBEY, tools=[consult], stream=False)
        return (await ctx.llm.chat(input)).output


async def notify(ctx: Context, invoice: Invoice, channel: str = "mail") -> None:
    await gate("notify")
    note(f"notified {ctx.user_id} {invoice.due.year} {channel}")


class Deferring(CodeOnly):
    key = "deferring"

    async def process(self, input, ctx):
        ctx.defer(notify, Invoice(Total=1, due=date(2030, 1, 2)), channel=input)
        ctx.defer(Noter, input)
        if input == "doomed":
            raise RuntimeError("after deferring")
        if input == "closure":
            ctx.defer(lambda: None)


class Noter(CodeOnly):
    key = "noter"

    async def process(self, input, ctx):
        note(f"noter {ctx.user_id} {input}")


spender = Agent("spender", model=TEN)


class Parent(BaseAgent[int, list[int]]):
    key = "parent"
    model = TEN

    async def process(self, input, ctx):
        await ctx.llm.chat("")
        for _ in range(input):
            await ctx.run(spender, "")
        return [ctx.usage.input_tokens, ctx.usage.output_tokens]


few_steps = Parent.using(key="few_steps", budget=Budget(steps=3))
few_tokens = Parent.using(key="few_tokens", budget=Budget(tokens=25))
delegating = Agent("delegating", model=OBEY, tools=[spender])
spendthrift = Agent(
    "spendthrift",
    model=ScriptedModel(lambda request: call("spender", input="")),
    tools=[spender],
    budget=Budget(steps=4),
)


class Nesting(CodeOnly[int, int]):
    key = "nesting"
    budget = Budget(depth=2)

    async def process(self, input, ctx):
        return input and 1 + await ctx.run(Nesting, input - 1)


class Square(CodeOnly[int, int]):
    key = "square"

    async def process(self, input, ctx):
        return input * input if input >= 0 else 1 // 0


class FanOut(CodeOnly[list[int], list[int | str]]):
    key = "fan_out"

    async def process(self, input, ctx):
        results = await asyncio.gather(*(ctx.run(Square, each) for each in input), return_exceptions=True)
        return [each.child_code if isinstance(each, ChildFailed) else each for each in results]


@tool(approval=True)
def guarded() -> str:
    return "allowed"


guard = Agent("guard", model=OBEY, tools=[guarded])
manager = Agent("manager", model=OBEY, tools=[guard])


@pytest.mark.parametrize("kind", OUTPUTS)
def test_structured_output_takes_any_type_and_is_not_streamed(client, kind):
    run = client.send(Shaped, kind)
    assert (run.result(), text_of(run.events())) == (repr(OUTPUTS[kind][2]), "")


def test_complaints_of_the_type_and_of_validators_go_back_to_the_model(served, client):
    answers = json.dumps(['{"left": "x"}', '{"left": 1}', '{"left": 2}'])
    assert client.send(even, answers, user_id="u1").result() == Pair(2)
    wrong_type, odd = served.notes("told")[-2:]
    assert "left: Input should be a valid integer" in wrong_type
    assert "u1 wants an even number" in odd


def test_complaints_are_bounded(client):
    run = client.send(even, json.dumps(['{"left": 1}']))
    assert failure(run).code == "invalid_output"
    assert [step.kind for step in run.info().steps].count("model") == 3


def test_rejected_text_is_withdrawn_from_subscribers_and_kept_out_of_the_history(client):
    run = client.send(polite, json.dumps(["give it", "give it please"]), conversation_id="manners")
    assert text_of(run.events()) == run.result() == "give it please"
    assert [each.content for each in client.conversation("manners").messages()[1:]] == ["give it please"]


def test_structured_output_that_was_cut_off_says_so(client):
    assert failure(client.send(cut_short, "")).code == "output_truncated"


def test_reasoning_is_an_event_of_its_own(client):
    events = list(client.send(thinker, "").events())
    assert "".join(each.text for each in of_type(events, "reasoning")) == "two and two"
    assert (text_of(events), events[-1].output, events[-1].usage.reasoning_tokens) == ("four", "four", 3)


def test_quiet_calls_do_not_stream_and_progress_is_sent_once(client):
    run = client.send(Quiet, "aloud")
    assert text_of(run.events()) == "you said aloud"
    assert progress(run) == ["begun", {"day": "2030-01-02"}]
    assert run.info().attempts == 2


def test_deferred_jobs_run_after_the_result_as_the_same_user(served, client):
    assert client.send(Deferring, "post", user_id="u1").result() is None
    served.open("notify")
    served.wait_for_note("notified u1 2030 post")
    served.wait_for_note("noter u1 post")


@pytest.mark.parametrize(("input", "why"), [("doomed", "after deferring"), ("closure", "at the top level")])
def test_a_run_that_fails_defers_nothing(client, input, why):
    assert why in failure(client.send(Deferring, input, user_id=input)).message
    assert [each.kind for each in client.runs(1000) if each.user_id == input] == ["request"]


def test_children_add_to_their_parents_usage(client):
    run = client.send(Parent, 2)
    assert run.result() == [21, 9]
    assert run.final().usage == Usage(input_tokens=21, output_tokens=9)


def test_an_agent_used_as_a_tool_counts_once(client):
    run = client.send(delegating, calls(("spender", {"input": ""})))
    assert run.result() == "ok"
    own = sum(step.usage.total_tokens for step in run.info().steps if step.kind == "model")
    assert run.final().usage.total_tokens == own + 10


@pytest.mark.parametrize("agent", [few_steps, few_tokens, Nesting])
def test_children_share_their_parents_budget(client, agent):
    assert client.send(agent, 2).result()
    assert failure(client.send(agent, 3)).code == "budget_exceeded"


def test_a_failed_run_reports_what_it_spent(client):
    assert client.send(few_steps, 3).final().usage.total_tokens == 30


def test_a_spent_budget_ends_a_loop_whose_tools_are_agents(client):
    assert failure(client.send(spendthrift, "")).code == "budget_exceeded"


def test_a_failed_child_is_an_exception_beside_its_siblings_results(client):
    assert client.send(FanOut, [2, -1, 3]).result() == [4, "agent_error", 9]


def test_a_childs_approval_can_be_found_and_answered(client):
    run = client.send(manager, calls(("guard", {"input": calls("guarded")})))
    (waiting,) = until(client.approvals)
    client.get(waiting.run_id).approve(waiting.call_id)
    assert run.result() == "allowed"


def test_a_fan_out_of_200_finishes_on_4_slots(deploy):
    deployment = deploy(concurrency=4)
    deployment.worker()
    assert deployment.client.send(FanOut, list(range(200))).result(60) == [n * n for n in range(200)]
