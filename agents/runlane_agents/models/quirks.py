"""Refusals that a changed request can meet, after which it is sent again at once."""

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
    """Whether the fault is the server's way, rather than this request's."""


class Quirks:
    """What one server has turned out to need."""

    def __init__(self, *known: Quirk) -> None:
        self._known = known
        self._learnt: set[Quirk] = set()

    def apply(self, body: Json) -> None:
        for quirk in tuple(self._learnt):  # A copy, as a loop in another thread may be learning.
            quirk.fix(body)

    def amend(self, body: Json, refusal: bytes) -> Quirk | None:
        """Change `body` to meet the refusal, if some quirk explains it."""
        return next(
            (q for q in self._known if re.search(q.complaint, refusal, re.IGNORECASE) and q.fix(body)), None
        )

    def learn(self, quirks: Iterable[Quirk]) -> None:
        """Call this only once the amended request has been accepted."""
        self._learnt.update(quirk for quirk in quirks if quirk.lasting)


def drop_all(parts: list[Json], *types: str) -> bool:
    """Remove the parts of these types, and say whether there were any."""
    before = len(parts)
    parts[:] = [part for part in parts if part.get("type") not in types]
    return len(parts) < before
