"""A research fan-out: one child run for each question, on any worker, under one budget.

Serve it with `runlane worker examples.research`, then ask with `python -m examples.research [TOPIC]`.
Run both from the repository's root, with one RUNLANE_REDIS_URL. The worker needs RUNLANE_MODEL and its key.
"""

import asyncio
import sys

from pydantic import BaseModel

from runlane import Agent, BaseAgent, Budget, ChildFailed, Client, Context

NOTES = [
    "Pub/sub delivers only to subscribers that are connected, and keeps nothing.",
    "A stream keeps its entries, so a late reader can replay them by id.",
    "A consumer group shares a stream's entries among its readers, which acknowledge them.",
    "A list is a simple queue: each item goes to the one client that pops it.",
]


def search(word: str) -> list[str]:
    """Find the notes that contain a word."""
    return [note for note in NOTES if word.lower() in note.lower()]


researcher = Agent("researcher", "Answer in two sentences, from what you find in the notes.", tools=[search])


class Report(BaseModel):
    summary: str
    findings: dict[str, str]
    unanswered: list[str]


class Research(BaseAgent[str, Report]):
    key = "research"
    budget = Budget(depth=1, steps=100, tokens=200_000)

    async def process(self, input: str, ctx: Context) -> Report:
        plan = await ctx.llm.chat(input, system="List up to five questions to research.", output=list[str])
        ctx.emit(plan.output)
        answers = await asyncio.gather(*(self.look_into(question, ctx) for question in plan.output))
        findings = {question: answer for question, answer in zip(plan.output, answers, strict=True) if answer}
        summary = await ctx.llm.chat({"topic": input, "findings": findings}, system="Sum up the findings.")
        unanswered = [question for question in plan.output if question not in findings]
        return Report(summary=summary.output, findings=findings, unanswered=unanswered)

    async def look_into(self, question: str, ctx: Context) -> str | None:
        try:
            return await ctx.run(researcher, question)
        except ChildFailed:  # one lost question need not cost the report
            return None


def main() -> None:
    run = Client().send(Research, " ".join(sys.argv[1:]) or "Ways to pass messages through Redis")
    for event in run.events():
        if event.type == "progress":
            print("Researching:", *event.data, sep="\n- ")
    print(run.result().model_dump_json(indent=2))


if __name__ == "__main__":
    main()
