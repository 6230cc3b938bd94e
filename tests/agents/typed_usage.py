"""Checked by mypy in test_typing.py, and never run. Each `type: ignore` marks an error that must be found."""

from collections.abc import AsyncIterator
from typing import Any, assert_type

from pydantic import BaseModel

from runlane import Agent, AsyncClient, BaseAgent, Client, Context, Hooks, MCPServer, Open, tool
from runlane.ready import ReflectionAgent
from runlane.testing import ScriptedModel, run_agent


class Ticket(BaseModel):
    text: str


class Verdict(BaseModel):
    urgency: int


async def fetch(url: str) -> bytes:
    return url.encode()


@tool(approval=True)
def refund(ctx: Context[dict[str, int]], order_id: int) -> str:
    assert_type(ctx.deps, dict[str, int])
    return str(order_id)


class Watcher(Hooks):
    async def run_started(self, ctx: Context, input: Any) -> None: ...

    def run_completed(self, ctx: Context, output: Any) -> None: ...


class Triage(BaseAgent[Ticket, Verdict]):
    key = "triage"
    options = {"temperature": 0}
    tools = [refund, fetch, MCPServer(["server"], options={"erase": {"approval": True}})]
    hooks = [Watcher()]

    class Settings(BaseModel):
        strict: Open[bool] = False

    async def process(self, input: Ticket, ctx: Context) -> Verdict:
        assert_type(self.Settings().strict, bool)
        assert_type((await ctx.llm.chat(input.text)).output, str)
        assert_type((await ctx.llm.chat(input.text, output=list[Ticket])).output, list[Ticket])
        assert_type(await ctx.step(fetch, "url"), bytes)
        assert_type(await ctx.step(input.text.upper), str)
        assert_type(await ctx.run(Plain, 1), float)
        await ctx.run(Plain, "one")  # type: ignore[misc]
        return (await ctx.llm.chat(input.text, output=Verdict)).output


class Plain(BaseAgent[int, float]):
    def process(self, input: int, ctx: Context) -> float:
        return input / 2


class Yielding(BaseAgent[str, str]):
    async def process(self, input: str, ctx: Context) -> AsyncIterator[str]:
        yield input


class Wrong(BaseAgent[str, Verdict]):
    async def process(self, input: str, ctx: Context) -> Ticket:  # type: ignore[override]
        return Ticket(text=input)


def blocking(client: Client, ticket: Ticket) -> None:
    assert_type(client.send(Triage, ticket).result(), Verdict)
    assert_type(client.send("triage", {}).result(), Any)
    assert_type(client.send(Agent("a", input=Ticket, output=Verdict), ticket).result(), Verdict)
    assert_type(client.send(Agent("a"), "text").result(), str)
    assert_type(client.send(ReflectionAgent.using(key="essay"), "text").result(), str)
    assert_type(client.send_many(Triage, [ticket], group="g").results(), list[Verdict])
    assert_type(run_agent(Triage, ticket, model=ScriptedModel([])).output, Verdict)
    client.send(Triage, "text")  # type: ignore[misc]
    client.send(Triage, ticket, conversation="c")  # type: ignore[call-overload]


async def awaiting(client: AsyncClient, ticket: Ticket) -> None:
    assert_type(await (await client.send(Triage, ticket)).result(), Verdict)
