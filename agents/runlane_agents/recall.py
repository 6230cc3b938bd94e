"""`ctx.memory` and `ctx.store`: reads are recorded, so that a replay sees what the first attempt saw."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json, to_json

from runlane_agents.journal import Step
from runlane_agents.memory import MESSAGES, Changes, Memory, Page, read_all
from runlane_agents.recording import fingerprint
from runlane_agents.scopes import current_scope
from runlane_agents.shapes import ANY
from runlane_agents.tools import Tool
from runlane_schemas.errors import ToolError, UsageError
from runlane_schemas.messages import Message, Summary, as_text
from runlane_schemas.runs import Effect, Record

if TYPE_CHECKING:
    from runlane_agents.attempt import Attempt
    from runlane_agents.context import Context

PAGE_CHARS = 20_000


class RunMemory:
    """The run's conversation. Changes are committed with the run's result, or not at all."""

    def __init__(self, attempt: "Attempt") -> None:
        self._attempt = attempt
        self.summary = attempt.run.summary
        """Working memory, as it was when the run began."""
        self.length = attempt.run.window.stop
        """How many messages the conversation had had when the run began."""

    async def messages(self) -> list[Message]:
        """The whole stored history."""
        memory = self._memory()
        return await self._attempt.journal.step(
            Step("read", "messages", lambda *_: read_all(memory), MESSAGES)
        )

    async def read(self, start: int, max_bytes: int) -> Page:
        """Messages from `start` on that came before this run. They stay as they are, so need no record."""
        page = await self._memory().read(start, max_bytes)
        return Page(page.start, page.stored[: max(0, self.length - page.start)])

    async def get(self, key: str, default: Any = None) -> Any:
        """A value of the conversation's state, or what this run has set it to."""
        memory = self._memory()

        async def read(place: str, record: Record) -> Any:
            own = changes_of(current_scope.get().level.effects_so_far()).state
            return from_json(own[key]) if key in own else (await memory.state()).get(key)

        value = await self._attempt.journal.step(Step("read", "state", read, ANY, fingerprint(key)))
        return default if value is None else value

    def set(self, key: str, value: Any) -> None:
        """Keep a JSON value for later turns. None removes it."""
        self._change("set", to_json([str(key), value], by_alias=True))

    def add(self, messages: Iterable[Message]) -> None:
        self._change("add", MESSAGES.dump_json(list(messages)))

    def clear(self) -> None:
        """Drop the history before this turn, and its summary."""
        self._change("clear", b"null")

    def save_summary(self, summary: Summary) -> None:
        self.summary = summary
        self._change("summary", to_json(summary))

    def _change(self, name: str, value: bytes) -> None:
        self._memory()
        current_scope.get().level.keep((name, value.decode()))

    def _memory(self) -> Memory:
        if (conversation_id := self._attempt.run.assignment.conversation_id) is None:
            raise UsageError("ctx.memory needs a conversation: send the request with a conversation_id")
        return self._attempt.host.memory(conversation_id)


def changes_of(effects: Iterable[Effect]) -> Changes:
    changes = Changes()
    for name, as_json in effects:
        match name:
            case "clear":
                changes.clear, changes.messages = True, []
            case "add":
                changes.messages += MESSAGES.validate_json(as_json)
            case "set":
                key, value = from_json(as_json)
                changes.state[key] = to_json(value).decode()
            case "summary":
                changes.summary = Summary.model_validate_json(as_json)
    return changes


class Store:
    """JSON values too large for a prompt, shared by a conversation, or else by a run and its offspring."""

    def __init__(self, attempt: "Attempt") -> None:
        self._attempt = attempt

    async def put(self, key: str, value: Any) -> None:
        host, text = self._attempt.host, to_json(value, by_alias=True).decode()
        await self._attempt.journal.step(
            Step("store", "put", lambda *_: host.put(key, text), ANY, fingerprint(key))
        )

    async def get(self, key: str) -> Any:
        """The value, or None."""
        return await self._attempt.journal.step(
            Step("store", "get", lambda *_: self.peek(key), ANY, fingerprint(key))
        )

    async def peek(self, key: str) -> Any:
        """As `get`, but unrecorded: for use inside a step, which records its own result."""
        return from_json(await self._attempt.host.get(key) or "null")


def page_of(text: str, offset: Any) -> str:
    if type(offset) is not int or offset < 0:
        raise ToolError("offset must be a whole number, 0 or more")
    end = offset + PAGE_CHARS
    more = f"\n[{len(text) - end} more characters from offset {end}]" if end < len(text) else ""
    return text[offset:end] + more


def paged_parameters(name: str) -> dict[str, Any]:
    properties = {name: {"type": "string"}, "offset": {"type": "integer", "default": 0}}
    return {"type": "object", "properties": properties, "required": [name]}


async def _read_stored(ctx: "Context", arguments: dict[str, Any]) -> str:
    value = await ctx.store.peek(str(arguments.get("key")))
    if value is None:
        raise ToolError("nothing is stored under that key")
    return page_of(as_text(value), arguments.get("offset", 0))


READ_STORED = Tool(
    "read_stored", "Read a value that a tool stored under a key.", paged_parameters("key"), _read_stored
)
