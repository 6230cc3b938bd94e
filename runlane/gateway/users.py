"""Routes for what belongs to a user: conversations and files, and forgetting them."""

from fastapi import APIRouter
from starlette.requests import Request as Http

from runlane.client.asynchronous import MAX_FILE_BYTES
from runlane.gateway.bodies import read_body
from runlane.gateway.routing import client_of
from runlane_schemas.errors import Refused
from runlane_schemas.messages import FileInfo, Message
from runlane_schemas.reports import RunInfo

router = APIRouter(tags=["conversations and files"])

# What clients send when they were told nothing; the file's name says more.
_DEFAULT_TYPES = ("application/octet-stream", "application/x-www-form-urlencoded")
_BYTES = {"required": True, "content": {"*/*": {"schema": {"type": "string", "format": "binary"}}}}


@router.get("/conversations/{conversation_id}/messages")
async def read_messages(http: Http, conversation_id: str, user_id: str | None = None) -> list[Message]:
    """The history, for the user who began the conversation."""
    return await client_of(http).conversation(conversation_id, user_id=user_id).messages()


@router.get("/conversations/{conversation_id}/runs")
async def list_active_runs(http: Http, conversation_id: str, user_id: str | None = None) -> list[RunInfo]:
    """The turns, children and jobs that have not ended, oldest first."""
    return await client_of(http).conversation(conversation_id, user_id=user_id).active_runs()


@router.delete("/conversations/{conversation_id}", status_code=204)
async def forget_conversation(http: Http, conversation_id: str, user_id: str | None = None) -> None:
    """Cancel its live work, then remove everything of it."""
    client = client_of(http)
    await client.conversation(conversation_id, user_id=user_id).summary()  # refuses another user
    await client.forget(conversation_id=conversation_id)


@router.delete("/users/{user_id}", status_code=204)
async def forget_user(http: Http, user_id: str) -> None:
    """Cancel the user's live work, then remove their runs, conversations and files."""
    await client_of(http).forget(user_id=user_id)


@router.post("/files", status_code=201, openapi_extra={"requestBody": _BYTES})
async def upload_file(http: Http, name: str, user_id: str | None = None) -> FileInfo:
    """Keep the body as a file, for this user's requests to name in `files`."""
    media_type = http.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type == "multipart/form-data":
        raise Refused("send the file's bytes as the body, not as a form: curl --data-binary @FILE")
    data = await read_body(http, MAX_FILE_BYTES)
    return await client_of(http).upload(
        data, name, media_type=None if media_type in _DEFAULT_TYPES else media_type, user_id=user_id
    )
