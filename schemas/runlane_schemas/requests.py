"""Requests and commands, and the one parser that every way in uses."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import PydanticSerializationError, from_json, to_json

from runlane_schemas.errors import Refused, did_you_mean, explain
from runlane_schemas.ids import AgentKey, Id, RunId

MAX_REQUEST_BYTES = 4 * 1024 * 1024
MAX_NESTING = 64
_TOO_DEEP = f"the message nests deeper than {MAX_NESTING} levels"

_ID: TypeAdapter[str] = TypeAdapter(Id)

OnBusy = Literal["queue", "reject", "interrupt"]
Priority = Literal["normal", "low"]


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Request(_Closed):
    """Asks for one run of an agent."""

    agent: AgentKey
    """The key of an agent or a preset."""
    input: Any
    """Any JSON value; the worker that serves the agent checks it against the agent's input type."""
    id: Id | None = None
    """The run's id and idempotency key."""
    conversation_id: Id | None = None
    user_id: Id | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    """The caller's own data, returned on the final event."""
    on_busy: OnBusy = "queue"
    priority: Priority = "normal"
    not_before: AwareDatetime | None = None
    """The run joins its lane at this time."""
    expires_at: AwareDatetime | None = None
    """The run fails with `expired` if it has not started by this time."""
    timeout: Annotated[float, Field(gt=0, le=30 * 86400, strict=True)] | None = None
    """Seconds of running time; queueing and waiting don't count."""
    settings: dict[str, Any] = Field(default_factory=dict)
    prompt_input: dict[str, Any] = Field(default_factory=dict)
    files: list[Id] = Field(default_factory=list, max_length=100)
    """Ids of files that the same user uploaded."""
    group: Id | None = None
    """The name of the batch that this run counts towards."""
    traceparent: Annotated[str, Field(max_length=256)] | None = None
    """A W3C trace context, which the run's spans continue."""


class Cancel(_Closed):
    """Ends a run and its children, whatever state they are in."""

    op: Literal["cancel"] = "cancel"
    run_id: RunId


class Approve(_Closed):
    """Answers a tool call that waits for approval."""

    op: Literal["approve"] = "approve"
    run_id: RunId
    call_id: Annotated[str, Field(min_length=1, max_length=300)]
    approved: StrictBool
    reason: Annotated[str, Field(max_length=4000)] | None = None
    """Told to the model when the call is denied."""


class Forget(_Closed):
    """Cancels live work, then removes everything of one user or one conversation."""

    op: Literal["forget"] = "forget"
    user_id: Id | None = None
    conversation_id: Id | None = None

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if (self.user_id is None) == (self.conversation_id is None):
            raise ValueError("give exactly one of user_id and conversation_id")
        return self


Command = Cancel | Approve | Forget
_COMMANDS: dict[str, type[Command]] = {"cancel": Cancel, "approve": Approve, "forget": Forget}


def read_json(raw: bytes, max_bytes: int = MAX_REQUEST_BYTES) -> Any:
    """Parse untrusted JSON within the limits of size and nesting, or raise `Refused`."""
    if len(raw) > max_bytes:
        raise Refused(f"the message has {len(raw):,} bytes; the limit is {MAX_REQUEST_BYTES:,}")
    try:
        data = from_json(raw.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
    except ValueError as error:
        too_deep = "recursion limit" in str(error)
        raise Refused(_TOO_DEEP if too_deep else f"the message is not valid JSON: {error}") from None
    if raw.count(b"[") + raw.count(b"{") > MAX_NESTING and _nests_too_deeply(data):
        raise Refused(_TOO_DEEP)
    return data


def _nests_too_deeply(data: Any) -> bool:
    level = [data]
    for _ in range(MAX_NESTING):
        members = (each.values() if type(each) is dict else each for each in level)
        level = [member for group in members for member in group if type(member) in (dict, list)]
    return bool(level)


def validate(data: Any) -> Request | Command:
    """Turn parsed JSON into a request or command, or raise `Refused` naming the field."""
    if not isinstance(data, dict):
        raise Refused('a message is a JSON object, such as {"agent": "support", "input": "Hello"}')
    model = _COMMANDS.get(str(data["op"])) if "op" in data else Request
    if model is None:
        op = str(data["op"])[:100]
        raise Refused(f"op: {op!r} is not one of {', '.join(_COMMANDS)}{did_you_mean(op, _COMMANDS)}")
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise Refused(explain(error, known=model.model_fields)) from None


def from_python(fields: dict[str, Any]) -> Request | Command:
    """Build a message from Python values, held to the same rules as one that came as bytes."""
    try:
        return validate(read_json(to_json(fields, by_alias=True)))
    except PydanticSerializationError as error:
        raise Refused(f"the message cannot be written as JSON: {error}") from None


def checked_id(value: str | int, field: str) -> str:
    try:
        return _ID.validate_python(value)
    except ValidationError as error:
        raise Refused(explain(error, under=field)) from None


def canonical(value: Any) -> str:
    """JSON data as text that does not depend on the order of keys."""
    return _canonical_encoder.encode(value)


_canonical_encoder = json.JSONEncoder(sort_keys=True, allow_nan=False, check_circular=False, default=str)
