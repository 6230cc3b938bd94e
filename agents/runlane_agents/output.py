"""Turns a model's answer into the type that was asked for, or into a complaint to send back."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from pydantic_core import to_json

from runlane_agents import threads
from runlane_agents.journal import Step
from runlane_agents.model_step import ModelTurn
from runlane_agents.shapes import ANY, ObjectShape, adapter_for, object_shape
from runlane_schemas.errors import FinalError, explain, printable
from runlane_schemas.runs import Record

if TYPE_CHECKING:
    from runlane_agents.attempt import Attempt

Validator = Callable[..., Any]
"""Takes the output, or `ctx` and the output, and raises `ValueError` to have the model try again."""

_FENCED = re.compile(r"```(?:json)?\s*(.*)```", re.DOTALL)


class Complaint(Exception):
    """What is wrong with an answer, in words for the model."""


@dataclass(slots=True)
class Expectation:
    type: Any
    validators: Sequence[Validator]
    retries: int

    @property
    def shape(self) -> ObjectShape | None:
        return None if self.type in (str, Any) else object_shape(self.type, "result")

    def instruction(self) -> str:
        if (shape := self.shape) is None:
            return ""
        schema = to_json(shape.schema).decode()
        return f"Give your final answer as one JSON object and nothing else. Its JSON Schema:\n{schema}"

    async def accept(self, attempt: "Attempt", turn: ModelTurn) -> Any:
        output = self._parse(turn)
        if self.validators:

            async def verdict(place: str, record: Record) -> str | None:
                return await self._first_complaint(attempt, output)

            if complaint := await attempt.journal.step(Step("step", "validate", verdict, ANY)):
                raise Complaint(complaint)
        return output

    def from_tool(self, result: Any) -> Any:
        if self.shape is None:
            return result
        try:
            return adapter_for(self.type).validate_json(to_json(result))
        except ValidationError as error:
            raise FinalError(
                f"a tool's final answer is invalid: {explain(error)}", "invalid_output"
            ) from None

    def _parse(self, turn: ModelTurn) -> Any:
        text = turn.message.content
        if (shape := self.shape) is None:
            return text
        if turn.finish_reason == "refusal":
            raise FinalError(f"the model refused: {text}", "model_refused")
        if turn.finish_reason == "length":
            raise FinalError(
                "the answer was cut off by the length limit; raise max_tokens", "output_truncated"
            )
        fenced = _FENCED.fullmatch(text.strip())
        try:
            return shape.parse(fenced[1] if fenced else text)
        except ValidationError as error:
            raise Complaint(explain(error)) from None

    async def _first_complaint(self, attempt: "Attempt", output: Any) -> str | None:
        for validator in self.validators:
            takes_ctx = len(inspect.signature(validator).parameters) > 1
            try:
                await threads.call(validator, *((attempt.ctx, output) if takes_ctx else (output,)))
            except ValueError as error:
                return printable(str(error)) or "the answer was rejected"
        return None
