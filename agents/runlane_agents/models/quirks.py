"""Ways in which chat completions servers differ, learnt from their refusals."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from runlane_agents.models.calls import Json


@dataclass(frozen=True, slots=True)
class Quirk:
    complaint: bytes
    fix: Callable[[Json], object]
    """Changes a request's body, and returns something true if there was anything to change."""
    lasting: bool = True


def use_max_completion_tokens(body: Json) -> bool:
    if limit := body.pop("max_tokens", None):
        body["max_completion_tokens"] = limit
    return bool(limit)


def _add_blank_reasoning(body: Json) -> bool:
    """DeepSeek wants reasoning on every tool turn, even one that another model wrote."""
    lacking = [m for m in body["messages"] if "tool_calls" in m and "reasoning_content" not in m]
    for message in lacking:
        message["reasoning_content"] = ""
    return bool(lacking)


QUIRKS = (
    Quirk(rb"use\W+max_completion_tokens", use_max_completion_tokens),
    Quirk(rb"reasoning_content.*must be passed back|missing\W+reasoning_content", _add_blank_reasoning),
    Quirk(rb"invalid (json.)?schema", lambda body: body.pop("response_format", None), lasting=False),
    Quirk(rb"response.format|json_schema", lambda body: body.pop("response_format", None)),
    Quirk(rb"stream_options", lambda body: body.pop("stream_options", None)),
)


class Quirks:
    """What one server has turned out to need."""

    def __init__(self) -> None:
        self._learnt: set[Quirk] = set()

    def apply(self, body: Json) -> None:
        for quirk in tuple(self._learnt):  # A copy, as a loop in another thread may be learning.
            quirk.fix(body)

    def amend(self, body: Json, refusal: bytes) -> Quirk | None:
        """Change `body` to meet the refusal, if some quirk explains it."""
        return next(
            (q for q in QUIRKS if re.search(q.complaint, refusal, re.IGNORECASE) and q.fix(body)), None
        )

    def learn(self, quirks: Iterable[Quirk]) -> None:
        """Call this only once the amended request has been accepted."""
        self._learnt.update(quirk for quirk in quirks if quirk.lasting)
