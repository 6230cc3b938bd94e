"""Routes for batches."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field, create_model
from starlette.requests import Request as Http

from runlane.client.group import AsyncGroup
from runlane.gateway.bodies import read_model
from runlane.gateway.openapi import takes
from runlane.gateway.routing import client_of
from runlane_schemas.errors import Refused
from runlane_schemas.events import FinalEvent
from runlane_schemas.reports import GroupCounts
from runlane_schemas.requests import Priority, Request

router = APIRouter(prefix="/groups/{name}", tags=["batches"])

MAX_BATCH_BYTES = 16 * 1024 * 1024
MAX_INPUTS = 100_000

_SHARED_FIELDS: dict[str, Any] = {
    name: (field.annotation, field)
    for name, field in Request.model_fields.items()
    if name not in ("id", "input", "group", "priority")
}
Batch = create_model(
    "Batch",
    __config__=Request.model_config,
    __doc__="One request for each of `inputs`. They share the other fields.",
    inputs=(list[Any], Field(min_length=1, max_length=MAX_INPUTS)),
    priority=(Priority, "low"),
    **_SHARED_FIELDS,
)


class Retried(BaseModel):
    retried: int


@router.post("", status_code=202, openapi_extra=takes(Batch))
async def send_batch(http: Http, name: str) -> GroupCounts:
    """The same batch again adds only what is missing."""
    client = client_of(http)
    group = client.group(name)
    fields = (await read_model(http, Batch, MAX_BATCH_BYTES)).model_dump(exclude_unset=True)
    await client.send_many(fields.pop("agent"), fields.pop("inputs"), group=group.name, **fields)
    return await group.counts()


@router.get("")
async def count_group(http: Http, name: str) -> GroupCounts:
    return await (await _group(http, name)).counts()


@router.get("/results")
async def read_results(http: Http, name: str) -> list[FinalEvent]:
    """The final events so far, in the order sent."""
    return await (await _group(http, name)).finals()


@router.post("/retry")
async def retry_failed(http: Http, name: str) -> Retried:
    """Retry each failed run in its place in the group."""
    return Retried(retried=await (await _group(http, name)).retry_failed())


async def _group(http: Http, name: str) -> AsyncGroup:
    group = client_of(http).group(name)
    if not (await group.counts()).total:
        raise Refused(f"there is no group {name!r}; it may have expired", "not_found")
    return group
