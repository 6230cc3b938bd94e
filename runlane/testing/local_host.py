"""The `Host` of a run in a unit test: plain dictionaries, with nothing to lose and nobody to share with."""

import asyncio
import mimetypes
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

from pydantic_core import from_json, to_json

from runlane_agents.host import Completed, Failed, Outcome, Run, Suspended
from runlane_agents.memory import BYTES_PER_TOKEN, Changes, InProcessMemory, Memory
from runlane_schemas.errors import UsageError
from runlane_schemas.events import EVENTS, Event, FinalEvent
from runlane_schemas.messages import FileInfo, Message, ToolCall, as_text
from runlane_schemas.runs import Assignment, Record, read_journal


class World:
    """What a run shares with its children and jobs."""

    def __init__(
        self,
        memory: InProcessMemory,
        files: Mapping[str, bytes],
        approve: bool | Callable[[ToolCall], bool] | None,
    ) -> None:
        self.memory, self.approve = memory, approve
        self.files = {f"file-{number}": file for number, file in enumerate(files.items(), 1)}
        self.jobs: list[Assignment] = []
        self.spent: dict[str, tuple[int, int]] = {}
        self.skipped_seconds = 0.0


class LocalHost:
    def __init__(self, world: World, assignment: Assignment) -> None:
        self._world, self.assignment = world, assignment
        self.events: list[Event] = []
        self.signals: dict[str, str] = {}
        self._records: dict[str, str] = {}
        self._draft: dict[str, Message] = {}
        self._children: list[LocalHost] = []
        self._asked: list[ToolCall] = []
        self._attempts = 0
        self.news: asyncio.Queue[Outcome] = asyncio.Queue()
        """How the attempt ended, or what it is resting for."""

    async def claim(self, history_tokens: int) -> Run:
        self._attempts += 1
        self.emit("started", attempt=self._attempts)
        records = read_journal(self._records)
        memory = self._world.memory
        window = memory.page.last(history_tokens * BYTES_PER_TOKEN if self.assignment.is_turn else 0)
        run_id, summary = str(self.assignment.id), await memory.summary()
        return Run(
            run_id,
            self.assignment,
            run_id,
            self._attempts,
            None,
            records,
            dict(self.signals),
            window,
            summary,
        )

    def resume(self, outcome: Suspended) -> list["LocalHost"]:
        """Answer approvals, skip to the end of the wait, and return the children that have yet to run."""
        while self._asked:
            call, approve = self._asked.pop(0), self._world.approve
            if approve is None:
                raise UsageError(
                    f"{call.name} waits for approval; pass run_agent approve=True, False or a function"
                )
            approved = approve(call) if callable(approve) else approve
            self.signals[f"approval {call.id}"] = to_json({"approved": approved}).decode()
        self._world.skipped_seconds += max(0, (outcome.wake_at or 0) - self.now() + 0.001)
        children, self._children = self._children, []
        return children

    async def finish(self, outcome: Completed | Failed) -> FinalEvent:
        asked = self.assignment
        changes = outcome.changes if isinstance(outcome, Completed) else Changes()
        opening = (
            [Message(role="user", content=as_text(asked.input), files=asked.files)] if asked.is_turn else []
        )
        changes.messages[:0] = [*opening, *(self._draft[rank] for rank in sorted(self._draft))]
        await self._world.memory.apply(changes)
        tail = asked.model_dump(include={"agent", "conversation_id", "user_id", "metadata"}) | {
            "time": self.now()
        }
        if isinstance(outcome, Completed):
            self._world.jobs += outcome.jobs
            output = from_json(outcome.output_json)
            self.emit(
                "completed", output=output, usage=outcome.usage, finish_reason=outcome.finish_reason, **tail
            )
        else:
            self.emit("failed", error=outcome.error, usage=outcome.usage, **tail)
        return cast(FinalEvent, self.events[-1])

    def now(self) -> float:
        return time.time() + self._world.skipped_seconds

    def memory(self, conversation_id: str) -> Memory:
        return self._world.memory

    def stream(self, type: str, step: str, text: str) -> None:
        self.emit(type, step=step, text=text)

    def emit(self, type: str, **fields: Any) -> None:
        event = {"run_id": self.assignment.id, "seq": len(self.events) + 1, "type": type, **fields}
        self.events.append(EVENTS.validate_json(to_json(event, by_alias=True)))

    def record(self, place: str, record: Record) -> None:
        self._records[place] = record.stored()

    def draft(self, rank: str, message: Message) -> None:
        self._draft[rank] = message

    async def saved(self) -> None:
        pass

    def rest(self, waiting: Suspended | None) -> None:
        if waiting:
            self.news.put_nowait(waiting)

    async def start(self, assignment: Assignment) -> None:
        if assignment.kind == "child":
            self._children.append(LocalHost(self._world, assignment))
        else:
            self._world.jobs.append(assignment)

    async def ask(self, call: ToolCall, seconds: float) -> None:
        self.emit("waiting", reason="approval", call_id=call.id, name=call.name, arguments=call.arguments)
        self._asked.append(call)

    def withdraw(self, signal: str) -> None:
        self._children = [each for each in self._children if each.assignment.id != signal]
        self._asked = [each for each in self._asked if f"approval {each.id}" != signal]

    async def permit(self, models: Sequence[str], tokens: int, ticket: str) -> str | None:
        return models[0]

    def settle_tokens(self, model: str, surplus: int) -> None:
        pass

    async def cool(self, model: str, seconds: float) -> None:
        self._world.skipped_seconds += seconds

    async def spend(self, steps: int, tokens: int) -> tuple[int, int]:
        spent = self._world.spent
        spent[str(self.assignment.id)] = steps, tokens
        return sum(each[0] for each in spent.values()), sum(each[1] for each in spent.values())

    async def put(self, key: str, value_json: str) -> None:
        self._world.memory.stored_values[key] = value_json

    async def get(self, key: str) -> str | None:
        return self._world.memory.stored_values.get(key)

    async def file_info(self, file_id: str) -> FileInfo | None:
        if file_id not in self._world.files:
            return None
        name, data = self._world.files[file_id]
        media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
        return FileInfo(id=file_id, name=name, media_type=media_type, size_bytes=len(data))

    async def file_data(self, file_id: str) -> bytes:
        return self._world.files[file_id][1]

    def span(self, record: Record) -> AbstractContextManager[object]:
        return nullcontext()

    def traceparent(self) -> str | None:
        return None
