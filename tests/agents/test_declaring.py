"""Declaring an agent: its types, the kinds of `process`, its values, presets, the catalogue and hooks."""

import json
import threading
from dataclasses import dataclass
from datetime import date
from typing import Generic, TypeVar

import pytest
from pydantic import BaseModel, Field

from runlane import Agent, BaseAgent, Hooks, Open, Refused, ToolError, tool
from runlane.models import ModelError
from runlane.testing import ScriptedModel
from tests.agents.helpers import MIRROR, CodeOnly, failure
from tests.support.models import ECHO, OBEY, calls, first, text_of
from tests.support.probes import blocking_gate, gate, note

T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    items: list[T]


class Paging(CodeOnly[list[T], Page[T]]):
    async def process(self, input, ctx):
        return {"items": sorted(input)}


class Dated(Paging[date]):
    pass


class Dates(Dated):
    key = "dates"
    name = "Date sorter"
    description = "Sorts dates."


class Untyped(BaseAgent):
    key = "untyped"
    model = ECHO

    async def process(self, input, ctx):
        return json.loads(input)


@dataclass
class Point:
    x: int
    y: int = 0


class Mover(CodeOnly[Point | None, Point]):
    key = "mover"

    async def process(self, input, ctx):
        return Point(input.x + 1) if input else "nowhere"


class Plain(BaseAgent[str, list[str]]):
    key = "plain"
    model = ECHO

    def process(self, input, ctx):
        ctx.emit("in a thread")
        blocking_gate(input)
        return [threading.current_thread().name, ctx.block_on(ctx.llm.chat(input)).output]


class Yielding(BaseAgent):
    key = "yielding"
    model = ECHO

    async def process(self, input, ctx):
        yield "first, "
        await gate(input)
        yield (await ctx.llm.chat(input)).output.upper()


class Counting(CodeOnly):
    key = "counting"
    seen = 0

    async def process(self, input, ctx):
        self.seen += 1
        return self.seen


class SearchSettings(BaseModel):
    limit: Open[int] = 5
    index: str = "public"


@tool(settings=SearchSettings)
def search(query: str, settings: SearchSettings) -> str:
    return f"{settings.limit} of {query} in {settings.index}"


class Writer(BaseAgent):
    key = "writer"
    model = MIRROR
    options = {"temperature": 0.3, "max_tokens": 50}
    system_prompt = 'Write for {audience} as {brand}. Reply like {"a": {"b": 1}} or {}.'

    class PromptInput(BaseModel):
        audience: Open[str] = "anyone"
        brand: str = "the shop"

    class Settings(BaseModel):
        seed: Open[int] = Field(default=1, gt=0)
        tier: str = "basic"
        tone: Open[str] | None = None

    async def process(self, input, ctx):
        reply = await ctx.llm.chat(input, options={"seed": ctx.settings.seed, "max_tokens": 9})
        return {**json.loads(reply.output), "settings": ctx.settings}


class Advisor(CodeOnly):
    key = "advisor"

    def describe(self, user_id):
        return f"Advises {user_id or 'anyone'}."

    async def process(self, input, ctx):
        return input


searcher = Agent("searcher", model=OBEY, tools=[search])
finder = Agent("finder", model=OBEY, tools=[tool(search, name="find")])
referrer = Agent("referrer", model=MIRROR, tools=[Advisor])


class Noting(Hooks):
    def run_started(self, ctx, input):
        note(f"{ctx.run_id} run_started {ctx.attempt}")

    async def run_completed(self, ctx, output):
        note(f"{ctx.run_id} run_completed {output}")
        raise RuntimeError("a watcher's own fault")

    def run_failed(self, ctx, error):
        note(f"{ctx.run_id} run_failed {error.code}")

    def model_started(self, ctx, request):
        note(f"{ctx.run_id} model_started {len(request.messages)}")

    def model_ended(self, ctx, reply, usage):
        note(f"{ctx.run_id} model_ended {usage.output_tokens}")

    def model_failed(self, ctx, error):
        note(f"{ctx.run_id} model_failed {error.code}")

    async def tool_started(self, ctx, call):
        note(f"{ctx.run_id} tool_started {call.name}")
        if ctx.user_id == "guest":
            raise ToolError("guests may not")

    def tool_ended(self, ctx, call, result):
        note(f"{ctx.run_id} tool_ended {result}")

    def tool_failed(self, ctx, call, error):
        note(f"{ctx.run_id} tool_failed {error.message}")


def divide(by: int) -> int:
    return 12 // by


hooked = Agent(
    "hooked", model=OBEY, hooks=[Noting()], tools=[divide, tool(divide, name="careful", approval=True)]
)
doomed = Agent("doomed", model=ScriptedModel(lambda request: ModelError("no")), hooks=[Noting()])


def heard(served, run):
    run.final()
    return [line.partition(" ")[2] for line in served.notes(run.id)]


def test_types_come_through_generic_subclasses(client):
    days = [date(2030, 1, 2), date(2030, 1, 1)]
    assert client.send(Dates, days).result() == Page[date](items=days[::-1])
    assert "input.0: Input should be a valid date" in failure(client.send("dates", ["soon"])).message


@pytest.mark.parametrize("value", [None, 0, "", [], {}, 2**70, {"é": [1.5, True, "\0😀"]}])
def test_an_untyped_agent_returns_any_json_value(client, value):
    assert client.send("untyped", json.dumps(value)).result() == value


def test_an_untyped_agent_takes_only_text(client):
    assert failure(client.send("untyped", {"a": 1})).code == "invalid_request"


def test_a_type_variable_left_unbound_takes_its_default(client):
    assert failure(client.send("counting", 1)).code == "invalid_request"


def test_the_output_is_held_to_its_type(client):
    assert client.send(Mover, Point(1)).result() == Point(2)
    assert failure(client.send(Mover, None)).code == "invalid_output"


def test_a_plain_process_runs_in_a_thread_while_other_runs_go_on(served, client):
    run = client.send(Plain, "blocked")
    assert first(run, "progress").data == "in a thread"
    assert client.send("untyped", "1").result() == 1
    served.open("blocked")
    thread, answer = run.result()
    assert (thread.startswith("runlane_"), answer) == (True, "you said blocked")


def test_a_generator_streams_its_yields_and_not_its_model_calls(served, client):
    run = client.send(Yielding, "more")
    assert first(run, "chunk").text == "first, "
    served.open("more")
    assert text_of(run.events()) == run.result() == "first, YOU SAID MORE"


def test_nothing_on_self_reaches_another_run(client):
    assert [client.send(Counting, "").result() for _ in range(2)] == [1, 1]


def test_a_prompt_is_filled_once_and_keeps_its_json_braces(client):
    seen = client.send(Writer, "", prompt_input={"audience": r"{brand} \1"}).result()
    assert seen["system"] == r'Write for {brand} \1 as the shop. Reply like {"a": {"b": 1}} or {}.'


def test_settings_reach_the_agent_and_a_calls_options_lie_over_its_own(client):
    seen = client.send(Writer, "", settings={"seed": 7}).result()
    assert seen["options"] == {"temperature": 0.3, "max_tokens": 9, "seed": 7}


def test_an_optional_field_can_be_open(client):
    assert client.send(Writer, "", settings={"tone": "dry"}).result()["settings"]["tone"] == "dry"


@pytest.mark.parametrize(
    ("agent", "values", "complaint"),
    [
        ("writer", {"settings": {"tier": "gold"}}, "settings.tier: the agent does not open"),
        ("writer", {"prompt_input": {"brand": "x"}}, "prompt_input.brand: the agent does not open"),
        ("writer", {"settings": {"seed": 0}}, "settings.seed: Input should be greater than 0"),
        ("writer", {"settings": {"sed": 1}}, "did you mean 'seed'"),
        ("untyped", {"settings": {"seed": 1}}, "unknown field 'settings.seed'"),
        ("searcher", {"settings": {"search": {"index": "x"}}}, "settings.search.index: the agent does not"),
    ],
)
def test_a_request_sets_only_valid_open_fields(client, agent, values, complaint):
    error = failure(client.send(agent, "", **values))
    assert error.code == "invalid_request"
    assert complaint in error.message


def test_a_tool_has_settings_of_its_own(client):
    asked = calls(("search", {"query": "tea"}))
    assert client.send(searcher, asked).result() == "5 of tea in public"
    client.save_preset("staff", "searcher", settings={"search": {"index": "private"}})
    assert client.send("staff", asked, settings={"search": {"limit": 2}}).result() == "2 of tea in private"


def test_a_renamed_tool_keeps_its_settings(client):
    run = client.send(finder, calls(("find", {"query": "tea"})), settings={"find": {"limit": 2}})
    assert run.result() == "2 of tea in public"


def test_a_preset_is_a_new_key_with_no_deploy(client):
    client.save_preset("gold", "writer", settings={"tier": "gold", "seed": 2}, prompt_input={"brand": "Gold"})
    run = client.send("gold", "", settings={"seed": 3})
    assert run.result()["settings"] == {"tier": "gold", "seed": 3, "tone": None}
    assert run.result()["system"].startswith("Write for anyone as Gold.")
    assert run.final().agent == "gold"
    assert next(each for each in client.agents() if each.key == "gold").preset.agent == "writer"
    client.delete_preset("gold")
    assert "gold" not in [each.key for each in client.agents()]


def test_a_presets_values_are_checked_for_each_run(client):
    client.save_preset("unsound", "writer", settings={"seed": "many"})
    error = failure(client.send("unsound", ""))
    assert (error.code, error.message.partition(":")[0]) == ("invalid_request", "settings.seed")


def test_a_bad_preset_is_refused(client):
    with pytest.raises(Refused, match="did you mean 'writer'"):
        client.save_preset("bad", "writter")
    with pytest.raises(Refused, match="did you mean 'tier'"):
        client.save_preset("bad", "writer", settings={"teir": "gold"})
    with pytest.raises(Refused, match="an agent's own key"):
        client.save_preset("dates", "writer")


def test_the_catalogue_has_names_tools_and_schemas(client):
    catalogue = {each.key: each for each in client.agents()}
    dates = catalogue["dates"]
    assert (dates.name, dates.description) == ("Date sorter", "Sorts dates.")
    assert dates.input_schema["items"] == {"type": "string", "format": "date"}
    assert dates.output_schema["properties"]["items"]["items"]["format"] == "date"
    assert (catalogue["untyped"].input_schema, catalogue["untyped"].output_schema) == ({"type": "string"}, {})
    assert catalogue["searcher"].tools == ["search"]
    fields = catalogue["writer"].prompt_input_schema["properties"]
    assert [name for name in fields if fields[name].get("x-open")] == ["audience"]


def test_the_command_line_shows_the_catalogue(served):
    assert "Sorts dates." in served.cli("agents").stdout


def test_a_description_may_depend_on_the_user(client):
    for user in ("u1", "u2"):
        tools = json.loads(client.send(referrer, "", user_id=user).result())["tools"]
        assert tools["advisor"][0] == f"Advises {user}."


def test_hooks_hear_each_step_once_though_the_run_resumes(served, client):
    run = client.send(hooked, calls(("careful", {"by": 4})))
    run.approve(first(run, "waiting").call_id)
    assert run.result() == "3"
    assert [line for line in heard(served, run) if not line.startswith("run_started")] == [
        "model_started 1",
        "model_ended 1",
        "tool_started careful",
        "tool_ended 3",
        "model_started 3",
        "model_ended 1",
        "run_completed 3",
    ]


def test_hooks_hear_of_failures(served, client):
    by_zero = heard(served, client.send(hooked, calls(("divide", {"by": 0}))))
    assert by_zero[4].startswith("tool_failed ZeroDivisionError")
    assert heard(served, client.send(doomed, "")) == [
        "run_started 1",
        "model_started 1",
        "model_failed model_error",
        "run_failed model_error",
    ]


def test_a_hook_can_stop_a_tool(served, client):
    run = client.send(hooked, calls(("divide", {"by": 1})), user_id="guest")
    assert run.result() == "guests may not"
    assert "tool_ended 12" not in heard(served, run)
