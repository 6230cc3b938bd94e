"""Hands each part of a task to a child run, and combines what they return."""

import asyncio
from typing import Any

from runlane_agents.agent import AnyAgent, BaseAgent
from runlane_agents.context import Context
from runlane_schemas.errors import UsageError
from runlane_schemas.messages import as_text


class MapReduceAgent(BaseAgent[str, str]):
    """Set `mapper`. Override `split` or `reduce` to do either in code."""

    mapper: AnyAgent | str = ""
    splitter_prompt = "Split the task into independent parts. Word each so that it can be done on its own."

    def children(self) -> list[AnyAgent]:
        if not self.mapper:
            raise UsageError(f"agent {self.key!r}: set `mapper` to the agent that handles each part")
        return [] if isinstance(self.mapper, str) else [self.mapper]

    async def process(self, input: str, ctx: Context) -> str:
        parts = await self.split(input, ctx)
        ctx.emit({"parts": len(parts)})
        results = await asyncio.gather(*(ctx.run(self.mapper, part) for part in parts))
        return await self.reduce(input, list(zip(parts, results, strict=True)), ctx)

    async def split(self, input: str, ctx: Context) -> list[Any]:
        return (await ctx.llm.chat(input, system=self.splitter_prompt, tools=[], output=list[str])).output

    async def reduce(self, input: str, results: list[tuple[Any, Any]], ctx: Context) -> str:
        findings = "\n\n".join(
            f"Part: {as_text(part)}\nResult: {as_text(result)}" for part, result in results
        )
        return (await ctx.llm.chat(f"Task:\n{input}\n\n{findings}\n\nCombine these into one answer.")).output
