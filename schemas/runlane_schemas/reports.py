"""What clients and operators are told about runs, queues and workers."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from runlane_schemas.events import FinalEvent
from runlane_schemas.messages import Usage
from runlane_schemas.requests import Priority

RunState = Literal["waiting", "queued", "running", "completed", "failed", "cancelled"]


class RunInfo(BaseModel):
    id: str
    agent: str | None
    kind: Literal["request", "child", "job"]
    task: str | None = None
    """For a job, `memory` or the function that it runs."""
    state: RunState
    waiting_for: str | None = None
    worker: str | None = None
    priority: Priority
    attempts: int
    user_id: str | None
    conversation_id: str | None
    parent_id: str | None = None
    group: str | None = None
    metadata: dict[str, Any]
    created_at: datetime
    finished_at: datetime | None = None
    retried_as: str | None = None


class StepInfo(BaseModel):
    place: str
    kind: str
    name: str
    state: Literal["open", "done", "failed", "abandoned"]
    began_at: datetime
    seconds: float
    failed_tries: int
    usage: Usage | None
    result: Any
    error: str | None


class RunDetail(RunInfo):
    input: Any
    steps: list[StepInfo]
    final: FinalEvent | None


class GroupCounts(BaseModel):
    pending: int = 0
    completed: int = 0
    failed: int = 0
    cancelled: int = 0

    @property
    def total(self) -> int:
        return self.pending + self.completed + self.failed + self.cancelled


class DeadLetter(BaseModel):
    id: str
    code: str
    message: str
    time: datetime
    size_bytes: int
    run_id: str | None = None
    user_id: str | None = None
    conversation_id: str | None = None


class WorkerInfo(BaseModel):
    id: str
    agents: list[str]
    slots: int
    running: int
    silent_seconds: float


class QueueInfo(BaseModel):
    agent: str
    priority: Literal["normal", "low", "suspect", "isolated"]
    """The last two hold runs that were present at several crashes."""
    depth: int
    oldest_wait_seconds: float


class Status(BaseModel):
    workers: list[WorkerInfo]
    queues: list[QueueInfo]
    inbox: int
    timers: int
    approvals: int
    dead_letters: int
