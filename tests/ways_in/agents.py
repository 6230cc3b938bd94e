"""What the workers of these tests serve."""

from datetime import datetime
from decimal import Decimal
from uuid import UUID

from pydantic import BaseModel

from runlane import Agent, BaseAgent
from runlane.testing import ScriptedModel
from tests.support.models import ECHO
from tests.support.probes import gate, note


async def _stalls(request):
    yield "one "
    await gate(request.messages[-1].content)
    yield "two"


support = Agent("support", model=ECHO)
stalling = Agent("stalling", model=ScriptedModel(_stalls))


class Noting(BaseAgent[str, str]):
    key = "noting"
    model = ECHO

    async def process(self, input, ctx):
        note(input)
        return input


class Broken(BaseAgent[str, str]):
    key = "broken"
    model = ECHO

    async def process(self, input, ctx):
        raise ValueError(input)


class Payment(BaseModel):
    payer: UUID
    amount: Decimal
    at: datetime


class Paying(BaseAgent[Payment, Payment]):
    key = "paying"
    model = ECHO

    async def process(self, input, ctx):
        return input
