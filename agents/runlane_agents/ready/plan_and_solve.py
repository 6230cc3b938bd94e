"""Makes a plan, works through it with the agent's tools, and answers from the findings."""

from pydantic import BaseModel, Field

from runlane_agents.agent import BaseAgent
from runlane_agents.context import Context


class Plan(BaseModel):
    steps: list[str] = Field(min_length=1, max_length=12)


class PlanAndSolveAgent(BaseAgent[str, str]):
    planner_prompt = "Break the task into a few steps, in order, each small enough to do in one go."

    async def process(self, input: str, ctx: Context) -> str:
        plan = (await ctx.llm.chat(input, system=self.planner_prompt, tools=[], output=Plan)).output
        ctx.emit({"plan": plan.steps})
        work = f"Task:\n{input}"
        for number, step in enumerate(plan.steps, 1):
            reply = await ctx.llm.chat(f"{work}\n\nNow do only this step: {step}", stream=False)
            work += f"\n\nStep {number}: {step}\nFinding: {reply.output}"
            ctx.emit({"finished_step": number})
        return (await ctx.llm.chat(f"{work}\n\nNow answer the task from these findings.", tools=[])).output
