"""A conversation kept in Redis, seen as one user."""

from typing import Any

from pydantic_core import from_json

from runlane_agents.memory import Changes, Page
from runlane_schemas.messages import Summary
from runlane_workers.store import ops
from runlane_workers.store.batcher import Batcher, op


class RedisMemory:
    """Every method raises `Refused` (`forbidden`) if the conversation is another user's."""

    def __init__(self, batcher: Batcher, conversation_id: str, user_id: str | None) -> None:
        self._batcher = batcher
        self._whose = {"conversation": conversation_id, "user": user_id}

    async def read(self, start: int, max_bytes: int) -> Page:
        page = await self._batcher.read("history", start=start, max_bytes=max_bytes, **self._whose)
        return Page(page["start"], page["stored"] or ())

    async def summary(self) -> Summary:
        return Summary.model_validate(await self._batcher.read("summary", **self._whose))

    async def state(self) -> dict[str, Any]:
        reply = await self._batcher.read("state", **self._whose)
        return {key: from_json(value) for key, value in (reply["state"] or {}).items()}

    async def apply(self, changes: Changes, *, temporary: bool = False) -> None:
        await self._batcher.write(
            op("change_conversation", changes=ops.changes(changes), temporary=temporary, **self._whose)
        )
