"""The agents of the wide benchmarks."""

import asyncio
import os
from typing import Any

from bench.contestants.runlane_app import chat, find_order, support
from bench.model.script import SYSTEM_PROMPT, Script
from runlane import Agent, BaseAgent, Context, tool

__all__ = ["chat", "support"]


async def same(number: int) -> int:
    return number


class Reporter(BaseAgent[int, None]):
    key = "reporter"

    async def process(self, input: int, ctx: Context) -> None:
        for number in range(input):
            ctx.emit(number)
            if number % 100 == 0:
                await asyncio.sleep(0)


class Resumed(BaseAgent[int, int]):
    """Takes its steps, then waits for an approval, which suspends it."""

    key = "resumed"

    async def process(self, input: int, ctx: Context) -> int:
        total = sum([await ctx.step(same, number) for number in range(input)])
        await ctx.llm.chat(Script(tools=1).prompt, system=SYSTEM_PROMPT, tools=[guarded])
        return total


class Parent(BaseAgent[tuple[int, bool], int]):
    key = "parent"

    async def process(self, input: tuple[int, bool], ctx: Context) -> int:
        count, at_once = input
        children = (ctx.run(chat, Script().prompt) for _ in range(count))
        return len(await asyncio.gather(*children) if at_once else [await each for each in children])


def _many(count: int) -> dict[str, Any]:
    return {f"agent_{number}": Agent(f"agent_{number}", SYSTEM_PROMPT) for number in range(count)}


guarded = tool(find_order, approval=True)
globals().update(_many(int(os.environ.get("BENCH_AGENTS", 0))))
