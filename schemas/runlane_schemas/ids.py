"""Identifiers. Their alphabets make them safe as they are in a key, a channel name or JSON."""

import os
from hashlib import blake2b
from typing import Annotated

from pydantic import BeforeValidator, StringConstraints

_ID = r"[A-Za-z0-9_+-][A-Za-z0-9_+.:@|=-]{0,127}"
ID_PATTERN = f"^{_ID}$"
_RUN_ID_PATTERN = f"^~?{_ID}$"
KEY_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$"
TRACEPARENT_PATTERN = r"^[0-9a-f-]{55}$"

_DigitsOrId = Annotated[str, StringConstraints(pattern=ID_PATTERN)] | int
_DigitsOrRunId = Annotated[str, StringConstraints(pattern=_RUN_ID_PATTERN)] | int


def _digits(value: object) -> object:
    return str(value) if type(value) is int else value


Id = Annotated[str, StringConstraints(pattern=ID_PATTERN), BeforeValidator(_digits, _DigitsOrId)]
RunId = Annotated[str, StringConstraints(pattern=_RUN_ID_PATTERN), BeforeValidator(_digits, _DigitsOrRunId)]
"""The id of any run: one that a caller chose, or a derived one."""
AgentKey = Annotated[str, StringConstraints(pattern=KEY_PATTERN)]


def new_id() -> str:
    return os.urandom(16).hex()


def digest(text: str | bytes) -> str:
    return blake2b(text.encode() if isinstance(text, str) else text, digest_size=16).hexdigest()


def derived_id(seed: str, place: str) -> str:
    """The id of a child or job. No request may begin its id with `~`, so none can take its place."""
    return "~" + digest(f"{seed} {place}")
