"""What the workers of these tests serve."""

from pydantic import BaseModel

from runlane import Agent, BaseAgent, FinalError, TransientError, tool
from runlane.testing import ScriptedModel
from tests.support.models import ECHO, OBEY
from tests.support.probes import gate, note


def refund(amount: int) -> str:
    """Give money back."""
    return f"refunded {amount}"


async def _stalls(request):
    yield "one "
    await gate(request.messages[-1].content)
    yield "two"


async def _stumbles(request):
    if note(f"stumble {request.messages[-1].content}") == 1:
        yield "false start"
        raise TransientError("the line dropped")
    yield "the real answer"


echo = Agent("echo", model=ECHO, memory=False, accepts_files=True, description="Repeats \x1b[31myou.")
clerk = Agent("clerk", model=OBEY, tools=[tool(refund, approval=True)])
stalling = Agent("stalling", model=ScriptedModel(_stalls))
stumbling = Agent("stumbling", model=ScriptedModel(_stumbles))


class Job(BaseModel):
    name: str
    fails: int = 0
    waits: bool = False


class Work(BaseAgent[Job, dict]):
    key = "work"
    model = ECHO

    async def process(self, input, ctx):
        if note(f"work {input.name}") <= input.fails:
            raise FinalError(f"{input.name} went wrong")
        if input.waits:
            await gate(input.name)
        return {"done": input.name}
