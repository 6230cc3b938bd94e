"""The agents that the gateway's tests serve."""

from typing import Literal

from pydantic import BaseModel, Field

from runlane import Agent, BaseAgent, Open, tool
from runlane.testing import ScriptedModel, call
from runlane.testing.scripted import Reply
from tests.support.models import ECHO, OBEY
from tests.support.probes import gate, note


async def _stalls(request):
    yield "one "
    await gate(request.messages[-1].content)
    yield "two"


async def _starts_over(request):
    """`same` says the same on every try, and anything else changes its mind."""
    name = request.messages[-1].content
    is_first = note(f"try {name}") == 1
    yield "one two " if is_first or name == "same" else "uno dos "
    if is_first:
        await gate(name)
    yield "three"


async def _wavers(request):
    """Changes its mind on a second try, and stops halfway on every one."""
    yield "one two " if note("wavering") == 1 else "uno dos "
    await gate("wavering")
    yield "three"


async def _looks_up(request):
    if request.messages[-1].role == "user":
        yield ["Let me look that up.", call("refund_status")]
    elif request.messages[0].content == "short":
        yield "It is on its way."
    else:
        yield "word " * 100
        await gate("long")
        yield "end"


def _lists_files(request):
    if request.messages[-1].role == "user":
        return ["Let me see the files.", call("list_files")]
    return "There are none."


def _recites(request):
    said = [f"{each.role}: {each.content}" for each in request.messages]
    return "\n".join(said + [image.data.decode() for image in request.images.values()])


async def refund_status() -> str:
    """Say where a refund is."""
    return "sent"


@tool(approval=True)
async def refund(amount: int) -> str:
    """Give money back."""
    return f"refunded {amount}"


async def follow_up(name: str) -> None:
    await gate(name)
    note(f"followed up {name}")


echo = Agent("echo", model=ECHO, memory=False)
stalling = Agent("stalling", model=ScriptedModel(_stalls), memory=False)
restarting = Agent("restarting", model=ScriptedModel(_starts_over))
wavering = Agent("wavering", model=ScriptedModel(_wavers))
looking = Agent("looking", model=ScriptedModel(_looks_up), tools=[refund_status])
reciting = Agent("reciting", model=ScriptedModel(_recites), accepts_files=True)
filing = Agent("filing", model=ScriptedModel(_lists_files), accepts_files=True)
cashier = Agent("cashier", model=OBEY, tools=[refund])
curt = Agent("curt", model=ScriptedModel(lambda request: Reply("cut o", finish_reason="length")))


class Flaky(BaseAgent[str, str]):
    key = "flaky"
    model = ECHO

    async def process(self, input, ctx):
        if note(f"flaky {input}") == 1:
            raise ValueError(f"no luck with {input}")
        return input


class Deferring(BaseAgent[str, str]):
    key = "deferring"
    model = ECHO

    async def process(self, input, ctx):
        ctx.defer(follow_up, input)
        return "later"


class Reader(BaseAgent[str, str]):
    key = "reader"
    model = ECHO
    accepts_files = True

    async def process(self, input, ctx):
        return "".join([await ctx.files.read_text(each.id) for each in await ctx.files.list()])


class Ticket(BaseModel):
    text: str = Field(description="What the customer wrote.")
    urgent: bool = False
    tags: list[str] = []


class Limits(BaseModel):
    words: Open[int] = 50


class Triage(BaseAgent[Ticket, dict]):
    key = "triage"
    model = ECHO

    class Settings(BaseModel):
        tone: Open[Literal["plain", "warm"]] = "plain"
        desk: str = "general"
        limits: Limits = Limits()

    async def process(self, input, ctx):
        return input.model_dump() | ctx.settings.model_dump()
