"""Holds a run and its descendants to one budget."""

from runlane_agents.host import Host, Run
from runlane_schemas.errors import FinalError
from runlane_schemas.runs import Budget


class Spending:
    __slots__ = ("_calls", "_host", "_inherited", "_own", "_shared", "_tokens")

    def __init__(self, run: Run, host: Host, own: Budget) -> None:
        self._host, self._own, self._inherited = host, own, run.assignment.budget
        self._calls: set[str] = set()
        self._tokens = 0
        self._shared = self._inherited is not None
        for place, record in run.records.items():
            if record.kind == "model" and record.usage:
                self._calls.add(place)
                self._tokens += record.usage.total_tokens
            self._shared |= record.kind == "child"

    async def before_call(self, place: str) -> None:
        self._calls.add(place)
        _check(self._own, len(self._calls), self._tokens)
        if self._shared:
            _check(self._inherited or self._own, *await self._host.spend(len(self._calls), self._tokens))

    async def after_call(self, tokens: int) -> None:
        self._tokens += tokens
        if self._shared and tokens:
            await self._host.spend(len(self._calls), self._tokens)

    async def for_child(self) -> Budget:
        budget = self._inherited or self._own
        if not (depth := min(budget.depth, self._own.depth)):
            raise FinalError("the budget allows no deeper child runs", "budget_exceeded")
        if not self._shared:
            self._shared = True
            await self._host.spend(len(self._calls), self._tokens)
        return budget.model_copy(update={"depth": depth - 1})


def _check(budget: Budget, calls: int, tokens: int) -> None:
    if calls > budget.steps:
        raise FinalError(f"the budget of {budget.steps:,} model calls is spent", "budget_exceeded")
    if budget.tokens and tokens >= budget.tokens:
        raise FinalError(f"the budget of {budget.tokens:,} tokens is spent", "budget_exceeded")
