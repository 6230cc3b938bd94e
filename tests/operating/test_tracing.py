"""OpenTelemetry spans, as the SDK's own exporter writes them."""

import json
import os
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

from runlane import Agent, BaseAgent
from runlane_schemas.ids import new_id
from tests.support.deployment import Deployment
from tests.support.models import ECHO, OBEY, calls
from tests.support.probes import gate, until

PRODUCER_SPAN = "00f067aa0ba902b7"

if "SPANS_FILE" in os.environ:
    file = open(os.environ["SPANS_FILE"], "a")  # noqa: SIM115
    exporter = ConsoleSpanExporter(out=file, formatter=lambda span: span.to_json(indent=None) + "\n")
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=20))


def look_up(text: str) -> str:
    """Look something up."""
    with trace.get_tracer("shop").start_as_current_span("query"):
        return text


async def explode(text: str) -> str:
    """Fail."""
    raise KeyError(text)


helper = Agent("helper", model=OBEY, tools=[look_up, explode])
echo = Agent("echo", model=ECHO)


class Parent(BaseAgent[str, str]):
    key = "parent"
    model = ECHO

    async def process(self, input, ctx):
        if input == "stall":
            await gate(input)
        ctx.defer(echo, input)
        return await ctx.run(echo, input)


@pytest.fixture(scope="module")
def served(tmp_path_factory, redis_server):
    deployment = Deployment(redis_server.url, tmp_path_factory.mktemp("traced"), __name__, tracing=1)
    try:
        deployment.worker(env={"SPANS_FILE": str(deployment.directory / "spans")})
        yield deployment
    finally:
        deployment.close(check_for_leaks=True)


def exported(served):
    return [json.loads(line) for line in Path(served.directory, "spans").read_text().split("\n")[:-1]]


def traced(served, count, agent, input, **options):
    """Each span of the run's trace, by the path of names that leads to it from the producer's span."""
    trace_id = new_id()
    served.client.send(agent, input, traceparent=f"00-{trace_id}-{PRODUCER_SPAN}-01", **options)

    def spans():
        return {
            each["context"]["span_id"]: each
            for each in exported(served)
            if trace_id in each["context"]["trace_id"]
        }

    until(lambda: len(spans()) >= count)
    by_id = spans()

    def path(span):
        is_top = span["parent_id"] == f"0x{PRODUCER_SPAN}"
        return span["name"] if is_top else f"{path(by_id[span['parent_id']])} > {span['name']}"

    assert "private" not in json.dumps(by_id)
    return sorted(((path(each), each) for each in by_id.values()), key=lambda pair: pair[0])


def errors(spans):
    return [
        (path, span["attributes"]["error.type"])
        for path, span in spans
        if span["status"]["status_code"] == "ERROR"
    ]


def test_model_calls_tools_and_the_tools_own_spans_continue_the_producers_trace(served):
    spans = traced(
        served, 6, "helper", calls(("look_up", {"text": "private"}), ("explode", {"text": "private"}))
    )
    assert [path.removeprefix("invoke_agent helper") for path, _ in spans] == [
        "",
        " > chat scripted",
        " > chat scripted",
        " > execute_tool explode",
        " > execute_tool look_up",
        " > execute_tool look_up > query",
    ]
    assert spans[1][1]["attributes"]["gen_ai.usage.input_tokens"] > 0
    assert errors(spans) == [("invoke_agent helper > execute_tool explode", "KeyError")]


def test_children_and_jobs_join_the_trace_and_a_suspension_is_no_error(served):
    spans = traced(served, 8, "parent", "private")
    paths = [path for path, _ in spans]
    assert "invoke_agent parent > child echo > invoke_agent echo > chat scripted" in paths
    assert "invoke_agent parent > invoke_agent echo > chat scripted" in paths
    attempts = [span["attributes"] for path, span in spans if path == "invoke_agent parent"]
    assert {each["runlane.attempt"]: each.get("runlane.waiting_for") for each in attempts} == {
        1: "children",
        2: None,
    }
    assert errors(spans) == []


def test_a_timeout_is_an_error(served):
    assert errors(traced(served, 1, "parent", "stall", timeout=0.05)) == [("invoke_agent parent", "timeout")]


def test_a_malformed_traceparent_begins_a_new_trace(served):
    run = served.client.send("echo", "hi", traceparent="junk")
    [span] = until(
        lambda: [each for each in exported(served) if run.id in str(each) and "invoke" in each["name"]]
    )
    assert span["parent_id"] is None


def test_tracing_without_a_provider_warns_and_runs(deploy):
    deployment = deploy(tracing=1)
    assert "no OpenTelemetry tracer provider" in deployment.worker().output
    assert deployment.client.send("parent", "hi").result() == "you said hi"
