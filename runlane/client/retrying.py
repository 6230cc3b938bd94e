"""Starts a failed run again, keeping the steps that were sound."""

from pydantic_core import from_json, to_json

from runlane_schemas.errors import Refused
from runlane_schemas.ids import new_id
from runlane_schemas.requests import Request
from runlane_schemas.runs import MARK, Assignment, Record, read_journal
from runlane_workers.store import ops
from runlane_workers.store.batcher import Batcher

# With these, what the model said is itself the fault.
_FAULTS_OF_THE_ANSWER = ("invalid_output", "output_truncated", "model_refused")


async def retry(batcher: Batcher, run_id: str) -> str:
    stored = await batcher.read("run", id=run_id)
    if stored["state"] not in ("failed", "cancelled"):
        raise Refused(f"only a failed or cancelled run can be retried; this one is {stored['state']}")
    if stored["kind"] == "child" or stored["request"] == "null":
        raise Refused("retry a child through its parent, and an invalid message by sending it corrected")
    asked = Assignment.model_validate_json(stored["request"])
    origin = asked.origin or run_id
    fresh = {"id": new_id(), "not_before": None, "expires_at": None, "on_busy": "queue"}
    if asked.kind == "request":
        accepting = ops.accept(
            Request.model_validate({name: getattr(asked, name) for name in Request.model_fields} | fresh)
        )
    else:
        accepting = ops.offspring(asked.model_copy(update=fresh)) | {"op": "accept"}
    accepting["fields"]["request"] = to_json(from_json(accepting["fields"]["request"]) | {"origin": origin})
    records = read_journal(stored["journal"])
    error = from_json(stored["final"]).get("error", {})
    if error and asked.call_id is not None:  # a background tool's own record holds the failure as its result
        records = {place: each for place, each in records.items() if each.within or each.kind != "tool"}
    journal = {place: _as_inherited(record) for place, record in _sound(records, error).items()}
    reply = await batcher.write(accepting | {"retries": run_id, "journal": journal})
    return str((reply or accepting)["id"])


def _sound(records: dict[str, Record], error: dict[str, str]) -> dict[str, Record]:
    """Leaves out what never settled, and the failures that the agent did not get past."""
    last_began = max((record.began for record in records.values()), default=0)
    sound = {}
    for place, record in records.items():
        ended_the_run = record.error and (
            record.error.message in error.get("message", "") or record.began + record.seconds >= last_began
        )
        if record.state != "open" and not record.abandoned and not ended_the_run and record.kind != MARK:
            sound[place] = record
    if error.get("code") in _FAULTS_OF_THE_ANSWER:
        for place, record in sorted(sound.items(), key=lambda item: -item[1].order):
            if record.kind == "tool" or record.kind == "child":
                break
            if record.kind == "model" or record.name == "validate":
                del sound[place]
    return sound


def _as_inherited(record: Record) -> str:
    """The first run has already been charged for it."""
    return record.model_copy(update={"inherited": True, "streamed": False, "usage": None}).stored()
