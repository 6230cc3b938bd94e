"""Tools: their options, what they may return, and how the loop ends."""

import json

import pytest
from pydantic import BaseModel

from runlane import Agent, BaseAgent, Context, FinalAnswer, Message, Stored, ToolError, tool
from runlane.testing import Reply, ScriptedModel, call
from runlane_schemas.messages import ToolCall
from tests.agents.helpers import CodeOnly, failure
from tests.support.models import OBEY, calls, first, of_type, text_of
from tests.support.probes import blocking_gate, gate, note, until


async def wait(name: str) -> str:
    await gate(name)
    return name


def block(name: str) -> str:
    blocking_gate(name)
    return name


def add(a: int, b: int) -> int:
    return a + b


def nothing() -> None:
    pass


def fail(kind: str) -> None:
    raise {"tool": ToolError("out of stock"), "key": KeyError("sku"), "exit": SystemExit(3)}[kind]


def flaky(ctx: Context, name: str, failures: int) -> str:
    note(f"key {name} {ctx.idempotency_key}")
    if note(f"try {name}") <= failures:
        raise ConnectionError("reset")
    return "got through"


def refund(ctx: Context, amount: int) -> str:
    note(f"refund {ctx.user_id} {amount}")
    return f"refunded {amount}"


def finish(answer: object) -> FinalAnswer:
    return FinalAnswer(answer)


def export(rows: int) -> Stored:
    return Stored("row " * rows + "end", f"{rows} rows")


class Receipt(BaseModel):
    total: int


class Pricer(CodeOnly[Receipt, str]):
    key = "pricer"

    async def process(self, input, ctx):
        if input.total < 0:
            await gate("never")
        return f"{100 // input.total} for {ctx.user_id}"


def _converse(request):
    """As OBEY, but a message that lists no calls is answered with the whole conversation."""
    last = request.messages[-1]
    if last.role == "user" and last.content.startswith("[["):
        return [call(name, **arguments) for name, arguments in json.loads(last.content)]
    return last.content if last.role == "tool" else " / ".join(each.content for each in request.messages)


worker = Agent(
    "worker",
    model=OBEY,
    memory=False,
    tools=[
        *(wait, block, add, nothing, fail, flaky, finish, export, Pricer),
        tool(wait, name="hasty", timeout_seconds=0.05),
        tool(block, name="hasty_thread", timeout_seconds=0.05),
        tool(Pricer, name="hasty_agent", timeout_seconds=0.1),
        tool(flaky, name="stubborn", retries=1),
        tool(flaky, name="stubborn_guarded", retries=1, approval=True),
        tool(refund, approval=True),
        tool(refund, name="refund_soon", approval=True, approval_seconds=0.1),
    ],
)
chat = Agent(
    "chat",
    model=ScriptedModel(_converse),
    memory=False,
    tools=[
        tool(wait, background=True),
        tool(fail, background=True),
        tool(export, background=True),
        tool(Pricer, background=True),
        tool(refund, background=True, approval=True),
    ],
)
cashier = Agent("cashier", model=OBEY, tools=[finish], output=Receipt)
looping = Agent("looping", model=ScriptedModel(lambda request: call("nothing")), tools=[nothing], max_steps=3)


def _garble(request):
    last = request.messages[-1]
    return last.content if last.role == "tool" else Reply(tool_calls=[ToolCall(name="add", malformed="{a:")])


garbling = Agent("garbling", model=ScriptedModel(_garble), tools=[add])


class Manual(BaseAgent):
    key = "manual"
    model = OBEY
    tools = [refund]

    async def process(self, input, ctx):
        reply = await ctx.llm.chat(input, run_tools=False)
        results = [Message(role="tool", call_id=each.id, content="by hand") for each in reply.tool_calls]
        answer = await ctx.llm.chat([*reply.messages, *results])
        return [[each.name, each.arguments] for each in reply.tool_calls], answer.output


class Auditor(BaseAgent):
    key = "auditor"
    model = OBEY
    tools = [add, fail, tool(refund, approval=True)]

    async def process(self, input, ctx):
        await ctx.llm.chat(input)
        await ctx.llm.chat(calls(("refund", {"amount": 1})))
        return [[use.call.name, use.result, use.error] for use in ctx.tool_history]


def ask(client, *pairs, **options):
    return client.send(worker, calls(*pairs), **options)


def start_job(client, name, conversation, /, **arguments):
    answer = client.send(chat, calls((name, arguments)), conversation_id=conversation, user_id=conversation)
    return client.get(json.loads(answer.result())["run_id"])


def test_calls_run_in_parallel_and_answer_in_the_order_asked(served, client):
    run = ask(client, ("block", {"name": "a"}), ("wait", {"name": "b"}), ("block", {"name": "c"}))
    for name in "abc":
        served.wait_for_note(f"at {name}")
    for name in "cba":
        served.open(name)
        first(run, "tool_result", result=name)
    assert run.result() == "a | b | c"


@pytest.mark.parametrize(
    ("asked", "told"),
    [
        ("nothing", "Done."),
        ("ad", "there is no tool 'ad'; did you mean 'add'?"),
        (("add", {"a": 1}), "invalid arguments: b: Field required"),
        (("add", {"a": 1, "b": 2, "c": 3}), "invalid arguments: unknown field 'c'"),
        (("fail", {"kind": "tool"}), "out of stock"),
        (("fail", {"kind": "key"}), "KeyError: 'sku'"),
        (("fail", {"kind": "exit"}), "SystemExit: 3"),
        (("hasty", {"name": "never"}), "TimeoutError: hasty gave no result in 0.05 seconds"),
        (("refund", {"amount": "lots"}), "invalid arguments: amount: Input should be a valid integer"),
        (("pricer", {"total": 4}), "25 for u1"),
        (("pricer", {}), "invalid arguments: total: Field required"),
        (("pricer", {"total": 0}), "pricer failed: ZeroDivisionError"),
        (("hasty_agent", {"total": -1}), "pricer failed: the run took more than 0.1 seconds"),
    ],
)
def test_what_comes_of_a_call_goes_back_to_the_model(client, asked, told):
    assert ask(client, asked, user_id="u1").result().startswith(told)


def test_a_plain_tool_times_out_though_its_thread_goes_on(served, client):
    assert "gave no result" in ask(client, ("hasty_thread", {"name": "stuck"})).result()
    served.open("stuck")


def test_arguments_that_are_not_json_go_back_to_the_model(client):
    assert "not a valid JSON object" in client.send(garbling, "").result()


def test_the_step_limit_is_a_failure_and_never_an_answer(client):
    run = client.send(looping, "")
    assert failure(run).code == "step_limit"
    assert (len(of_type(run.events(), "tool_call")), text_of(run.events())) == (3, "")


def test_only_a_tool_with_retries_is_tried_again_and_under_the_same_key(served, client):
    run = ask(
        client,
        ("flaky", {"name": "once", "failures": 1}),
        ("stubborn", {"name": "twice", "failures": 1}),
        ("stubborn", {"name": "spent", "failures": 9}),
    )
    assert run.result() == "ConnectionError: reset | got through | ConnectionError: reset"
    assert [len(served.notes(f"try {name}")) for name in ("once", "twice", "spent")] == [1, 2, 2]
    assert len({line.split()[2] for line in served.notes("key ")}) == 3
    assert len(of_type(run.events(), "tool_call")) == len(of_type(run.events(), "tool_result")) == 3


def test_a_run_that_waits_for_approval_holds_no_slot(served, client):
    run = ask(client, ("refund", {"amount": 5}), ("refund", {"amount": 6}), user_id="two")
    until(lambda: run.info().state == "waiting")
    assert (run.info().worker, served.notes("refund two")) == (None, [])
    waiting = {each.arguments["amount"]: each.call_id for each in client.approvals() if each.run_id == run.id}
    run.approve(waiting[6], False, reason="too much")
    run.approve(waiting[5])
    assert run.result() == "refunded 5 | this call was denied: too much"
    assert served.notes("refund two") == ["refund two 5"]


def test_an_approval_expires(served, client):
    assert "nobody approved" in ask(client, ("refund_soon", {"amount": 5}), user_id="late").result()
    assert served.notes("refund late") == []


def test_one_approval_covers_the_retries(client):
    run = ask(client, ("stubborn_guarded", {"name": "guarded", "failures": 1}))
    run.approve(first(run, "waiting").call_id)
    assert run.result(timeout=30) == "got through"
    assert [each.reason for each in of_type(run.events(), "waiting")].count("approval") == 1


def test_a_final_answer_ends_the_loop(client):
    run = ask(client, ("add", {"a": 1, "b": 1}), ("finish", {"answer": "that is all"}))
    assert run.result() == "that is all"
    assert [step.kind for step in run.info().steps].count("model") == 1


def test_a_final_answer_reaches_a_subscriber_that_shows_chunks(client):
    assert text_of(ask(client, ("finish", {"answer": "that is all"})).events()) == "that is all"


def test_a_final_answer_is_held_to_the_output_type(client):
    assert client.send(cashier, calls(("finish", {"answer": {"total": 3}}))).result() == Receipt(total=3)
    assert failure(client.send(cashier, calls(("finish", {"answer": "3"})))).code == "invalid_output"


def test_a_stored_value_is_read_on_demand_in_its_conversation_only(client):
    run = ask(client, ("export", {"rows": 6000}), conversation_id="large")
    seen = json.loads(run.result())
    assert seen["description"] == "6000 rows"
    assert "row row" not in "".join(each.model_dump_json() for each in run.events())
    read = [("read_stored", {"key": seen["key"], "offset": offset}) for offset in (0, 20_000)]
    head, tail = ask(client, *read, conversation_id="large").result().split(" | ")
    assert head.endswith("[4003 more characters from offset 20000]")
    assert tail == "row " * 1000 + "end"
    ask(client, ("export", {"rows": 1}), conversation_id="other").result()
    assert ask(client, read[0], conversation_id="other").result() == "nothing is stored under that key"


def test_a_background_tool_reports_to_the_conversations_channel_and_history(served, client):
    job = start_job(client, "wait", "slow", name="report")
    assert client.send(chat, "still there?", conversation_id="slow", user_id="slow").result()
    with served.redis.pubsub() as channel:
        channel.subscribe(served.key("conversation:slow"))
        assert channel.get_message(timeout=10)["type"] == "subscribe"
        served.open("report")
        while (event := json.loads(channel.get_message(timeout=10)["data"]))["type"] != "completed":
            pass
    assert (event["run_id"], event["output"]) == (job.id, "report")
    later = client.send(chat, "and now?", conversation_id="slow", user_id="slow").result()
    assert f"Background job {job.id} finished: report" in later


@pytest.mark.parametrize(
    ("name", "arguments", "outcome"),
    [
        ("fail", {"kind": "tool"}, "failed: out of stock"),
        ("pricer", {"total": 5}, "finished: 20 for pricer"),
        ("export", {"rows": 2}, '"description":"2 rows"'),
    ],
)
def test_every_outcome_of_a_background_tool_reaches_the_history(client, name, arguments, outcome):
    start_job(client, name, name, **arguments).final()
    (told,) = [each for each in client.conversation(name, user_id=name).messages() if each.role == "system"]
    assert outcome in told.content


def test_a_cancelled_background_tool_reaches_the_history(client):
    start_job(client, "wait", "cancelled", name="never").cancel()
    assert "cancelled" in client.conversation("cancelled", user_id="cancelled").messages()[-1].content


def test_a_background_outcome_never_comes_before_the_call_that_started_it(served, client):
    both = calls(("fail", {"kind": "tool"}), ("hold", {"name": "turn"}))
    run = client.send(holding, both, conversation_id="order")
    client.get(first(run, "tool_result", name="fail").result["run_id"]).final()
    served.open("turn")
    run.result()
    roles = [each.role for each in client.conversation("order").messages()]
    assert roles == ["user", "assistant", "tool", "tool", "assistant", "system"]


holding = Agent(
    "holding", model=OBEY, memory=False, tools=[tool(fail, background=True), tool(wait, name="hold")]
)


def test_the_chat_goes_on_while_a_background_tool_waits_for_approval(served, client):
    job = start_job(client, "refund", "patient", amount=9)
    waiting = first(job, "waiting", reason="approval")
    assert "hello?" in client.send(chat, "hello?", conversation_id="patient", user_id="patient").result()
    assert served.notes("refund patient") == []
    job.approve(waiting.call_id)
    assert (job.result(), served.notes("refund patient")) == ("refunded 9", ["refund patient 9"])


def test_tool_requests_can_be_had_unexecuted_and_answered_by_hand(served, client):
    run = client.send(Manual, calls(("refund", {"amount": 2})), user_id="manual")
    assert run.result() == [[["refund", {"amount": 2}]], "by hand"]
    assert served.notes("refund manual") == []


def test_the_tool_history_spans_chats_and_resumes(client):
    run = client.send(Auditor, calls(("add", {"a": 1, "b": 2}), ("fail", {"kind": "tool"})))
    until(lambda: run.info().state == "waiting")
    run.approve(first(run, "waiting").call_id)
    assert sorted(run.result()) == [
        ["add", 3, None],
        ["fail", None, "out of stock"],
        ["refund", "refunded 1", None],
    ]
