"""Shows a run's events as an answer."""

from pydantic_core import to_json

from runlane.cli.output import cell, clipped, command_line, remark, write
from runlane_schemas.events import Completed, Event, Waiting
from runlane_schemas.messages import as_text

REMARK_COLUMNS = 200
_CUT_SHORT = {"length": "the model ran out of tokens", "refusal": "the model declined"}
_WAITS = {
    "lane": "for the conversation's earlier turns",
    "not_before": "until it is due",
    "retry": "to try again after a fault",
    "rate_limit": "for the model's rate limit",
    "children": "for its child runs",
}


class AnswerView:
    """The answer goes to standard output, and what else happens to standard error.

    Text that has been written cannot be taken back on a `reset`. So unless `live`, only the output is
    written, once the run has completed.
    """

    def __init__(self, *, live: bool, quiet: bool = False) -> None:
        self._live, self._quiet = live, quiet
        self._shown: list[str] = []  # the unbroken text of `_step` that the screen ends with
        self._step: str | None = None
        self._is_mid_line = False

    def show(self, event: Event) -> None:
        if event.type == "chunk" and self._live:
            self._stream(event.step, event.text)
        elif event.type == "reset" and self._live:
            self._step, self._shown = None, []
            self._remark("(that text is withdrawn; starting again)")
        elif event.type == "completed":
            self._complete(event)
        elif event.type == "failed":
            self._remark(f"run {event.run_id} failed: {event.error.code}: {cell(event.error.message)}")
        elif event.type == "cancelled":
            self._remark(f"run {event.run_id} was cancelled")
        elif event.type == "waiting" and event.reason == "approval":
            self._remark(_how_to_answer(event))
        elif not self._quiet and (activity := _activity(event)):
            self._remark(clipped(cell(activity), REMARK_COLUMNS))

    def end_line(self) -> None:
        if self._is_mid_line:
            self._write("\n")

    def _stream(self, step: str, text: str) -> None:
        if step != self._step:
            self.end_line()
            self._step, self._shown = step, []
        self._shown.append(text)
        self._write(text.replace("\r", ""))

    def _complete(self, event: Completed) -> None:
        answer = as_text(event.output)
        if not self._live or answer.strip() != "".join(self._shown).strip():
            self.end_line()
            self._write(answer)
        self.end_line()
        if event.finish_reason in _CUT_SHORT:
            remark(f"({_CUT_SHORT[event.finish_reason]})")

    def _write(self, text: str) -> None:
        if text:
            self._is_mid_line = not text.endswith("\n")  # first, as Ctrl-C may follow the text at once
            write(text)

    def _remark(self, text: str) -> None:
        self.end_line()
        remark(text)


def _activity(event: Event) -> str | None:
    match event.type:
        case "started" if event.attempt > 1:
            return f"resuming (attempt {event.attempt})"
        case "tool_call":
            return f"-> {event.name} {as_text(event.arguments)}"
        case "tool_result" if event.error is not None:
            return f"<- {event.name} failed: {event.error}"
        case "tool_result":
            return f"<- {as_text(event.result)}"
        case "progress":
            return as_text(event.data)
        case "waiting":
            return f"waiting {_WAITS.get(event.reason, f'({event.reason})')}"
    return None


def _how_to_answer(event: Waiting) -> str:
    """The arguments are never cut: they are what is being approved."""
    ids = event.run_id, str(event.call_id)
    return (
        f"{cell(event.name)} {to_json(event.arguments).decode()} waits for approval:\n"
        f"  {command_line('approve', *ids)}\n"
        f"  {command_line('approve --deny', *ids)}"
    )
