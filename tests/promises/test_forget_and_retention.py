"""Nothing stays in Redis longer than it should."""

import pytest

from runlane import Agent, BaseAgent, Refused, Stored, tool
from tests.support.models import ECHO, OBEY, calls, first
from tests.support.probes import gate, until

echo = Agent("echo", model=ECHO)


async def fetch(text: str):
    return Stored(text, "a text")


@tool(approval=True, background=True)
async def publish(text: str): ...


async def hold(text: str):
    await gate("hold")


everything = Agent("everything", model=OBEY, tools=[fetch, publish, hold, echo], accepts_files=True)


class Keeper(BaseAgent):
    key = "keeper"
    model = ECHO

    async def process(self, input, ctx):
        await ctx.store.put("kept", input)
        if ctx.conversation_id:
            ctx.memory.set("kept", input)
        ctx.defer(echo, input)
        return await ctx.run(echo, input)


def contents(deployment):
    """Every key's name and value, as one text."""
    redis = deployment.redis
    readers = {
        b"string": redis.get,
        b"hash": redis.hgetall,
        b"set": redis.smembers,
        b"stream": redis.xrange,
        b"list": lambda key: redis.lrange(key, 0, -1),
        b"zset": lambda key: redis.zrange(key, 0, -1),
        b"none": lambda key: None,
    }
    keys = map(deployment.key, deployment.stored_keys())
    return "\n".join(f"{key} {readers[redis.type(key)](key)}" for key in keys)


def leave_traces(deployment, name):
    """Returns a run that is still going."""
    client, secret = deployment.client, {"text": f"{name}-secret"}
    whose = {"user_id": f"{name}-user", "conversation_id": f"{name}-chat"}
    file = client.upload(f"{name}-file".encode(), f"{name}.txt", user_id=whose["user_id"])
    client.send("keeper", secret["text"], **whose).result()
    until(lambda: client.conversation(whose["conversation_id"], user_id=whose["user_id"]).summary().text)
    tools = calls(("fetch", secret), ("publish", secret), ("echo", {"input": secret["text"]}))
    client.send("everything", tools, files=[file.id], metadata=secret, **whose).result()
    deployment.push(
        {"agent": "echo", **secret, **whose}, {"id": f"{name}-bad", "agent": 5, **secret, **whose}
    )
    client.get(f"{name}-bad").final()
    running = client.send("everything", calls(("hold", secret)), **whose)
    client.send("echo", secret["text"], **whose)
    first(running, "tool_call")
    return running


@pytest.mark.parametrize("by", ["user_id", "conversation_id"])
def test_forget_cancels_live_work_and_removes_everything_of_one_and_nothing_of_another(deploy, by):
    deployment = deploy()
    deployment.worker()
    forgotten, kept = leave_traces(deployment, "gone"), leave_traces(deployment, "kept")
    if by == "user_id":
        deployment.client.send("keeper", "gone-secret", user_id="gone-user").result()
        deployment.client.upload(b"gone-unused", "gone.txt", user_id="gone-user")
    assert "gone-secret" in contents(deployment)
    deployment.push({"op": "forget", by: "gone-user" if by == "user_id" else "gone-chat"})
    until(lambda: not deployment.client.status().inbox)
    deployment.client.send("echo", "a later flush replaces the receipts of earlier ones").result()
    assert [line for line in contents(deployment).splitlines() if "gone" in line] == []
    assert forgotten.id in [
        line["run_id"] for line in until(lambda: deployment.processes[0].logged("run dropped"))
    ]
    with pytest.raises(Refused, match="no run"):
        forgotten.result()
    deployment.open("hold")
    assert kept.result() == "Done."
    assert len(deployment.client.dead_letters()) == 2
    assert len(deployment.client.approvals()) == 1


def test_finished_runs_expire_and_free_their_id_while_conversations_stay(deploy):
    deployment = deploy(retention_seconds=1)
    deployment.worker()
    client = deployment.client
    client.upload(b"unused", "unused.txt", user_id="u")
    client.send("keeper", "old", id="reused", user_id="u", conversation_id="c").result()
    client.send_many("keeper", ["a", "b"], group="g", user_id="other").wait()
    lasting = ["conversation:c", "history:c", "owned:user:u", "state:c", "stored:conversation:c"]
    ours = ("flush:", "serves:", "worker", "agents", "meta", "failures", "recent", "results")
    until(lambda: [key for key in deployment.stored_keys() if not key.startswith(ours)] == lasting)
    until(lambda: deployment.redis.xlen(deployment.key("results")) == 0)
    assert client.send("echo", "new", id="reused").result() == "you said new"
    assert len(client.conversation("c", user_id="u").messages()) == 2


def test_with_a_ttl_an_idle_conversation_goes_but_a_busy_one_stays(deploy):
    deployment = deploy(conversation_ttl_seconds=1)
    deployment.worker()
    client = deployment.client
    client.send("echo", "first", conversation_id="busy").result()
    client.send("everything", calls(("hold", {"text": ""})), conversation_id="busy")
    client.send("keeper", "idle", conversation_id="idle", user_id="u").result()
    until(
        lambda: (
            not [
                key
                for key in deployment.stored_keys()
                if key.endswith(":idle") and not key.startswith("owned")
            ]
        )
    )
    assert len(client.conversation("busy").messages()) == 2
