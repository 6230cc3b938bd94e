"""A handle on one conversation, as the user who owns it."""

from collections.abc import Iterable
from typing import Any

from pydantic_core import to_json

from runlane.client.connection import Connection
from runlane.client.run import run_info
from runlane_agents.memory import Changes, read_all
from runlane_schemas.messages import Message, Summary
from runlane_schemas.reports import RunInfo
from runlane_schemas.requests import checked_id
from runlane_workers.store.memory import RedisMemory


class AsyncConversation:
    """Every method raises `Refused` (`forbidden`) if another user began the conversation."""

    def __init__(self, connection: Connection, id: str | int, user_id: str | int | None) -> None:
        self._connection, self.id = connection, checked_id(id, "conversation_id")
        self.user_id = None if user_id is None else checked_id(user_id, "user_id")

    @property
    def _memory(self) -> RedisMemory:
        return RedisMemory(self._connection.batcher, self.id, self.user_id)

    async def messages(self) -> list[Message]:
        return await read_all(self._memory)

    async def summary(self) -> Summary:
        return await self._memory.summary()

    async def state(self) -> dict[str, Any]:
        return await self._memory.state()

    async def add(self, messages: Iterable[Message], *, temporary: bool = False) -> None:
        """If this begins the conversation, `temporary` has it keep no notes, and go after an idle minute."""
        await self._memory.apply(Changes(messages=list(messages)), temporary=temporary)

    async def set(self, key: str, value: Any) -> None:
        """Set a value of the state. None removes it."""
        await self._memory.apply(Changes(state={key: to_json(value, by_alias=True).decode()}))

    async def clear(self) -> None:
        """Drop the history and its summary. The state and the owner stay."""
        await self._memory.apply(Changes(clear=True))

    async def active_runs(self) -> list[RunInfo]:
        """The turns, children and jobs that have not ended, oldest first."""
        batcher = self._connection.batcher
        active = await batcher.read("active_runs", conversation=self.id, user=self.user_id)
        return [run_info(each) for each in active["runs"]]
