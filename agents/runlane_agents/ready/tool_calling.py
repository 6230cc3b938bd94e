"""`Agent`: the tool-calling (ReAct) agent, declared in one expression."""

import inspect
from collections.abc import Sequence
from typing import Any, NoReturn, cast

from typing_extensions import TypeVar

from runlane_agents.agent import BaseAgent, In
from runlane_agents.context import Context
from runlane_agents.output import Validator
from runlane_schemas.errors import UsageError, did_you_mean

Out = TypeVar("Out", default=str)


class Agent(BaseAgent[In, Out]):
    """Lets the model call tools until it answers. It takes any attribute of `BaseAgent` by keyword."""

    validators: Sequence[Validator] = ()
    output_retries: int = 2
    types: tuple[Any, Any]

    def __init__(
        self,
        key: str,
        system_prompt: str = "",
        *,
        input: type[In] = str,  # type: ignore[assignment]
        output: type[Out] = str,  # type: ignore[assignment]
        **attributes: Any,
    ) -> None:
        known = [*BaseAgent.__annotations__, "validators", "output_retries"]
        for name, value in attributes.items():
            if name not in known:
                raise UsageError(f"agent {key!r}: unknown option {name!r}{did_you_mean(name, known)}")
            attributes[name] = tuple(value) if isinstance(value, list) else value
        caller = getattr(inspect.currentframe(), "f_back", None)  # its functions can be deferred
        module = caller.f_globals.get("__name__") if caller else None
        vars(self).update(
            attributes, key=key, system_prompt=system_prompt, types=(input, output), module=module
        )

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise UsageError("an Agent is shared by all its runs, so it cannot be changed; declare another")

    async def process(self, input: In, ctx: Context) -> Out:
        reply = await ctx.llm.chat(
            input, output=self.types[1], validators=self.validators, output_retries=self.output_retries
        )
        return cast(Out, reply.output)
