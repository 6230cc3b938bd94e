"""Routes for operators: status, the catalogue, presets, approvals and dead letters."""

import asyncio

from fastapi import APIRouter
from pydantic import BaseModel
from starlette.requests import Request as Http

from runlane.gateway.bodies import read_body, read_model
from runlane.gateway.openapi import takes
from runlane.gateway.routing import Limit, client_of
from runlane_schemas.errors import Refused, Unavailable, did_you_mean
from runlane_schemas.events import Waiting
from runlane_schemas.reports import DeadLetter, Status
from runlane_schemas.requests import Command, Request
from runlane_schemas.runs import AgentInfo, Preset

router = APIRouter(tags=["operations"])

READY_SECONDS = 2


class OpenedLetter(DeadLetter):
    body: str
    """The message as it came; bytes that are not UTF-8 are escaped."""


class Requeued(BaseModel):
    id: str | None
    """A request's run id, which is a new one if its own was taken."""


@router.get("/healthz", status_code=204, openapi_extra={"security": []})
async def check_health() -> None:
    """The process answers."""


@router.get("/readyz", status_code=204, openapi_extra={"security": []})
async def check_readiness(http: Http) -> None:
    """Redis answers."""
    try:
        async with asyncio.timeout(READY_SECONDS):
            await client_of(http).runs(1)
    except (TimeoutError, Unavailable):  # the full reason has Redis's address, and this route is public
        raise Unavailable("Redis does not answer") from None


@router.get("/status")
async def read_status(http: Http) -> Status:
    """Workers and queues."""
    return await client_of(http).status()


@router.get("/agents")
async def list_agents(http: Http) -> list[AgentInfo]:
    """Every agent that a worker has served, and every preset."""
    return await client_of(http).agents()


@router.get("/agents/{key}")
async def read_agent(http: Http, key: str) -> AgentInfo:
    agents = {each.key: each for each in await list_agents(http)}
    if key not in agents:
        raise Refused(f"no worker has served {key[:100]!r}{did_you_mean(key, agents)}", "unknown_agent")
    return agents[key]


@router.put("/presets/{key}", status_code=204, openapi_extra=takes(Preset))
async def save_preset(http: Http, key: str) -> None:
    """Save an agent and values for any of its fields under a key that requests can use at once."""
    await client_of(http).save_preset(key, **dict(await read_model(http, Preset)))


@router.delete("/presets/{key}", status_code=204)
async def delete_preset(http: Http, key: str) -> None:
    await client_of(http).delete_preset(key)


@router.get("/approvals")
async def list_approvals(http: Http, limit: Limit = 100) -> list[Waiting]:
    """The tool calls that wait for an answer, oldest first."""
    return await client_of(http).approvals(limit)


@router.get("/dead-letters")
async def list_dead_letters(http: Http, limit: Limit = 100) -> list[DeadLetter]:
    """Refused messages, newest first."""
    return await client_of(http).dead_letters(limit)


@router.get("/dead-letters/{letter_id}")
async def read_dead_letter(http: Http, letter_id: str) -> OpenedLetter:
    letter, raw = await client_of(http).dead_letter(letter_id)
    return OpenedLetter(**dict(letter), body=raw.decode(errors="backslashreplace"))


@router.post(
    "/dead-letters/{letter_id}/requeue",
    status_code=202,
    openapi_extra=takes(Request | Command, required=False),
)
async def requeue_dead_letter(http: Http, letter_id: str) -> Requeued:
    """Send the message again, or the corrected one in the body, and drop the letter."""
    return Requeued(id=await client_of(http).requeue(letter_id, await read_body(http) or None))


@router.delete("/dead-letters/{letter_id}", status_code=204)
async def drop_dead_letter(http: Http, letter_id: str) -> None:
    await client_of(http).drop_dead_letter(letter_id)
