"""What a run shares with its children, and with the other runs of its conversation."""

from runlane import Agent, Context
from tests.agents.helpers import CodeOnly, failure
from tests.support.models import OBEY, calls


class Reader(CodeOnly):
    key = "reader"
    memory = False

    async def process(self, input, ctx):
        return await ctx.store.get(input)


class Writer(CodeOnly):
    key = "writer"
    memory = False

    async def process(self, input, ctx):
        await ctx.store.put("kept", {"big": 2**70, "empty": []})
        if input == "fail":
            raise RuntimeError("after the put")
        return await ctx.run(Reader, "kept")


def whose(ctx: Context) -> str:
    return ctx.user_id


specialist = Agent("specialist", model=OBEY, tools=[whose])
generalist = Agent("generalist", model=OBEY, tools=[specialist])


def test_a_run_shares_its_store_with_its_children_alone(client):
    assert client.send(Writer, "").result() == {"big": 2**70, "empty": []}
    assert client.send(Reader, "kept").result() is None


def test_a_conversations_store_keeps_what_a_failed_turn_put(client):
    failure(client.send(Writer, "fail", conversation_id="one"))
    assert client.send(Reader, "kept", conversation_id="one").result()["big"] == 2**70
    assert client.send(Reader, "kept", conversation_id="other").result() is None


def test_an_agent_used_as_a_tool_runs_on_another_worker_as_the_same_user(deploy):
    deployment = deploy()
    only = [deployment.spawn("worker", __name__, "--agents", key) for key in ("generalist", "specialist")]
    for worker in only:
        worker.wait_until_ready()
    run = deployment.client.send(generalist, calls(("specialist", {"input": calls("whose")})), user_id="u1")
    assert run.result(timeout=30) == "u1"
