"""What the workers serve. Everything that really runs is written to a file, outside Redis."""

import asyncio
import os
import random

from runlane import BaseAgent, FinalError, Hooks
from runlane.testing import ScriptedModel, call
from tests.chaos import planted

planted.plant(os.environ.get("PLANTED_FAULT"))
_executions = os.open(f"{os.environ['PROBE_DIRECTORY']}/notes", os.O_WRONLY | os.O_APPEND)


def executed(run_id, step, attempt):
    os.write(_executions, f"{run_id} {step} {attempt}\n".encode())


async def _work():
    await asyncio.sleep(random.random() / 10)


async def whoami(ctx) -> str:
    executed(ctx.run_id, "whoami", ctx.attempt)
    await _work()
    return f"{ctx.user_id} {ctx.conversation_id}"


async def turns_so_far(ctx) -> int:
    executed(ctx.run_id, "turns_so_far", ctx.attempt)
    await _work()
    return await ctx.memory.get("completed", 0)


async def follow_up(ctx, run_id: str) -> None:
    executed(run_id, "job", ctx.run_id)


async def _model(request):
    if request.system.startswith("You keep the notes"):
        yield "notes"
    elif request.messages[-1].role == "user":
        yield [call("whoami"), call("turns_so_far")]
    else:
        asked, _, who, count = request.messages[-4:]
        # The last word differs on every try, so text that should have been reset is sure to show.
        for word in f"{asked.content} {who.content} {count.content} {random.random()}".split():
            await _work()
            yield f"{word} "


class Audit(Hooks):
    def model_started(self, ctx, request):
        executed(ctx.run_id, "ask" if request.messages[-1].role == "user" else "answer", ctx.attempt)


class Chat(BaseAgent):
    key = "chat"
    model = ScriptedModel(_model)
    tools = [whoami, turns_so_far]
    hooks = [Audit()]
    history_tokens = 100_000

    async def process(self, input, ctx):
        reply = await ctx.llm.chat(input)
        ctx.emit([message.content for message in ctx.history if message.role == "user"])
        ctx.defer(follow_up, ctx.run_id)
        ctx.memory.set("completed", await ctx.memory.get("completed", 0) + 1)
        await ctx.step(_work)
        if ctx.metadata["fails"]:
            raise FinalError("as planned")
        return reply.output
