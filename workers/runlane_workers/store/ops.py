"""Builds the store's write operations from requests, commands and outcomes."""

from datetime import datetime
from typing import Any, assert_never

from pydantic_core import to_json

from runlane_agents.memory import Changes
from runlane_schemas.errors import Refused
from runlane_schemas.ids import digest, new_id
from runlane_schemas.messages import Message, as_text, job_note
from runlane_schemas.requests import Approve, Cancel, Command, Forget, Request, canonical
from runlane_schemas.runs import Assignment
from runlane_workers.store.batcher import Op, op, present


def accept(request: Request) -> Op:
    """Gives the request an id if it has none."""
    body = request.model_dump(exclude_defaults=True)
    request.id = body.pop("id", None) or new_id()
    stored = to_json({"id": request.id, **body})
    body.pop("traceparent", None)  # a producer's second try has a trace of its own
    try:
        same_body = digest(canonical(body))
    except ValueError:
        raise Refused("the message holds a number too large for a 64-bit float") from None
    accepting = _new_run(request, "request", stored)
    accepting["op"], accepting["fields"]["digest"] = "accept", same_body
    if request.conversation_id is not None:
        accepting["spec"]["turn"] = True
        opening = Message(role="user", content=as_text(request.input), files=request.files)
        accepting["fields"]["opening"] = opening.stored()
    return accepting


def offspring(assignment: Assignment) -> Op:
    new = _new_run(assignment, assignment.kind, assignment.stored())
    if assignment.task is not None:
        new["spec"]["task"] = assignment.task
    if assignment.call_id is not None and assignment.conversation_id is not None:
        new["spec"]["announced"] = True
        new["note"] = job_note(new["id"], "was cancelled, or ended without a result.").stored()
    return new


def _new_run(request: Request, kind: str, stored: str | bytes) -> Op:
    spec = {"agent": request.agent, "kind": kind} | present(
        user=request.user_id,
        conversation=request.conversation_id,
        group=request.group,
        low=request.priority == "low" or None,
        on_busy=None if request.on_busy == "queue" else request.on_busy,
        not_before=request.not_before and _ms(request.not_before),
        expires_at=request.expires_at and _ms(request.expires_at),
    )
    tail = final_tail(request.agent, request.conversation_id, request.user_id, request.metadata)
    new = {"id": request.id, "spec": spec, "fields": {"request": stored, "tail": tail}}
    return {**new, "files": request.files} if request.files else new


def final_tail(agent: str | None, conversation_id: str | None, user_id: str | None, metadata: Any) -> bytes:
    """The fields that every final event has, without the braces around them."""
    fields = {"agent": agent, "conversation_id": conversation_id, "user_id": user_id, "metadata": metadata}
    return to_json(fields)[1:-1]


def _ms(time: datetime) -> int:
    return min(max(round(time.timestamp() * 1000), 1), 10**14 - 1)  # cjson keeps 14 digits


def for_message(message: Request | Command) -> Op:
    match message:
        case Request():
            return accept(message)
        case Cancel():
            return op("cancel", id=message.run_id)
        case Approve():
            verdict = to_json({"approved": message.approved, "reason": message.reason})
            return op("approve", id=message.run_id, call_id=message.call_id, verdict=verdict)
        case Forget():
            return op("forget", user=message.user_id, conversation=message.conversation_id)
        case _:
            assert_never(message)


def changes(changes: Changes) -> dict[str, Any]:
    return present(
        clear=changes.clear or None,
        messages=[message.stored() for message in changes.messages] or None,
        state=changes.state or None,
        summary=changes.summary,
    )
