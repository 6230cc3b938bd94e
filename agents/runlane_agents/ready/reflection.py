"""Drafts an answer, has it criticised, and revises it."""

from pydantic import BaseModel

from runlane_agents.agent import BaseAgent
from runlane_agents.context import Context


class Critique(BaseModel):
    good_enough: bool
    problems: str = ""


class ReflectionAgent(BaseAgent[str, str]):
    """Drafts and critiques go out as progress events; the result is the last draft."""

    critic_prompt = "You review an answer to a task. Name only real faults: errors, gaps, or unclear parts."
    rounds = 2

    async def process(self, input: str, ctx: Context) -> str:
        draft = await ctx.llm.chat(input, stream=False)
        for _ in range(self.rounds):
            review = f"Task:\n{input}\n\nAnswer:\n{draft.output}"
            critique = await ctx.llm.chat(
                review, system=self.critic_prompt, tools=[], history=False, output=Critique
            )
            ctx.emit({"draft": draft.output, "critique": critique.output})
            if critique.output.good_enough:
                break
            revise = f"{review}\n\nA reviewer found:\n{critique.output.problems}\n\nWrite a better answer."
            draft = await ctx.llm.chat(revise, stream=False)
        return draft.output
