"""One worker's go at a run: prepare the agent, call `process`, and arrive at an outcome."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Callable
from functools import cached_property
from typing import Any

import structlog
from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, from_json, to_json

from runlane_agents import threads, values
from runlane_agents.budget import Spending
from runlane_agents.context import Context
from runlane_agents.hooks import notify
from runlane_agents.host import Completed, Failed, Host, Outcome, Run, Suspended
from runlane_agents.jobs import run_job
from runlane_agents.journal import Journal
from runlane_agents.model_step import ModelTurn
from runlane_agents.offspring import memory_job
from runlane_agents.recall import changes_of
from runlane_agents.registry import Registry
from runlane_agents.scopes import Scope, current_scope
from runlane_agents.tool_step import ToolUse
from runlane_agents.window import Window
from runlane_schemas.errors import ErrorInfo, FinalError, Refused, RunlaneError, explain
from runlane_schemas.messages import Message, as_text
from runlane_schemas.runs import MEMORY_TASK, Assignment, Record

log = structlog.get_logger("runlane")


class Attempt:
    """Calls `on_end` once, with the outcome, unless it is dropped first."""

    def __init__(
        self, registry: Registry, served_as: str, run: Run, host: Host, on_end: Callable[[Outcome], None]
    ):
        self.registry, self.served_as, self.run, self.host = registry, served_as, run, host
        self.loop = asyncio.get_running_loop()
        self.journal = Journal(run, host, self.end)
        self.call_ids: set[str] = set()
        self.tool_history: list[ToolUse] = []
        self.last_turn: ModelTurn | None = None
        self.yields_chunks = False
        self.declared = registry.agents[served_as]
        if run.assignment.task == MEMORY_TASK:
            self.declared = self.declared.memory or self.declared
        self.hooks = self.declared.agent.hooks
        self.spending = Spending(run, host, self.declared.agent.budget)
        self.values: dict[str, dict[str, Any]] = {}
        self.validated: dict[str, Any] = {}
        self._on_end = on_end
        self._thread = threading.get_ident()
        self._task = self.loop.create_task(self._main())

    def end(self, outcome: Outcome) -> None:
        if not self.journal.closed:
            self.drop()
            self._on_end(outcome)

    def drop(self) -> None:
        """Stop the agent's code, closing any model connection. Nothing more is written."""
        self.journal.close()
        if self._task is not asyncio.current_task():
            self._task.cancel()

    @cached_property
    def ctx(self) -> Context:
        return Context(self)

    @cached_property
    def window(self) -> Window:
        return Window(self.run.window)

    def on_loop(self) -> bool:
        return threading.get_ident() == self._thread

    def once(self, send: Callable[[], None]) -> None:
        """Send an event unless an earlier attempt did, from the loop or from a thread."""
        place = current_scope.get().next("emit")

        def mark() -> None:
            if self.journal.mark(place):
                send()

        if not self.on_loop():
            self.loop.call_soon_threadsafe(mark)
        elif not self.journal.closed:
            mark()
        elif (task := asyncio.current_task()) and not task.cancelling():
            task.cancel()  # it reports on a run that has gone, and nobody is left to stop it

    async def _main(self) -> None:
        structlog.contextvars.bind_contextvars(run_id=self.run.id)
        current_scope.set(Scope("", self.journal.root))
        tries = self.run.records.get("process") or Record(kind="process")
        try:
            with self.host.span(tries):
                self.end(await self._complete())
        except BaseException as error:
            if self.journal.closed or isinstance(error, GeneratorExit):
                return None
            if self.journal.back_off("process", tries, error):
                self.journal.parking.working(+1)
                await self.journal.sit_out(tries)  # which lets steps that are still at work settle
                return self.end(Suspended("retry", [], tries.wake_at))
            if not isinstance(error, RunlaneError):
                log.error("the agent raised an exception", exc_info=error)
            await notify(self.hooks, "run_failed", self.ctx, ErrorInfo.of(error))
            self.end(Failed(ErrorInfo.of(error), self.journal.usage()))
        finally:
            vars(self).pop("ctx", None)  # with no cycle left, the run is freed at once, which is faster

    async def _complete(self) -> Completed:
        self._prepare()
        if self.run.assignment.task is not None:
            return self._completed(to_json(await run_job(self), by_alias=True))
        input = self._checked_input()
        if self.hooks:
            await notify(self.hooks, "run_started", self.ctx, input)
        if inspect.iscoroutinefunction(self.agent.process):
            output = await self.agent.process(input, self.ctx)
        elif inspect.isasyncgenfunction(self.agent.process):
            output = await self._stream(self.agent.process(input, self.ctx))
        else:
            output = await threads.call(self.agent.process, input, self.ctx)
        output_json = self._checked_output(output)
        if self.hooks:
            await notify(self.hooks, "run_completed", self.ctx, output)
        return self._completed(output_json)

    def _prepare(self) -> None:
        declared, asked = self.declared, self.run.assignment
        self.agent = declared.instantiate()
        self.journal.transient_retries = self.agent.retries
        if asked.files and not self.agent.accepts_files:
            raise Refused(f"files: the agent {asked.agent!r} does not accept files")
        for name in ("settings", "prompt_input"):
            resolved = values.resolve(getattr(declared, name), name, asked, self.run.preset)
            self.values[name], self.validated[name] = resolved

    def _checked_input(self) -> Any:
        try:
            return self.declared.input.validate_json(to_json(self.run.assignment.input))
        except ValidationError as error:
            known = getattr(self.declared.input_type, "model_fields", ())
            raise Refused(explain(error, under="input", known=known)) from None

    def _checked_output(self, output: Any) -> bytes:
        adapter = self.declared.output
        try:
            return adapter.dump_json(adapter.validate_python(output, by_name=True), by_alias=True)
        except ValidationError as error:
            raise FinalError(explain(error, under="output"), "invalid_output") from None
        except PydanticSerializationError as error:
            raise FinalError(f"the output cannot be written as JSON: {error}", "invalid_output") from None

    async def _stream(self, chunks: AsyncIterator[Any]) -> str:
        """A generator yields everything again on a resume, so its earlier chunks are reset first."""
        self.yields_chunks = True
        record = self.run.records.get("output") or Record(kind="output")
        self.journal.reset("output", record)
        pieces = []
        async for chunk in chunks:
            pieces.append(text := as_text(chunk))
            if text:
                self.journal.stream("chunk", "output", record, text)
        return "".join(pieces)

    def _completed(self, output_json: bytes) -> Completed:
        effects = self.journal.root.effects
        changes = changes_of(effects)
        jobs = [Assignment.model_validate_json(job) for name, job in effects if name == "defer"]
        turn = self.last_turn
        if self.run.assignment.is_turn:
            if (output := from_json(output_json)) not in (None, ""):
                text = as_text(output)
                said = turn and turn.message.content == text and not turn.message.tool_calls
                changes.messages.append(
                    turn.message if turn and said else Message(role="assistant", content=text)
                )
            if self.declared.memory:
                jobs.append(memory_job(self))
        finish_reason = turn.finish_reason if turn and turn.finish_reason != "stop" else None
        return Completed(output_json.decode(), self.journal.usage(), finish_reason, changes, jobs)
