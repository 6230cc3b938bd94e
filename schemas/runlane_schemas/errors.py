"""Errors, sorted by who must act, and the codes that they have on the wire."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import ClassVar, Literal

from pydantic import BaseModel, ValidationError

ErrorCode = Literal[
    "invalid_request",
    "id_conflict",
    "forbidden",
    "busy",
    "unknown_agent",
    "expired",
    "timeout",
    "worker_lost",
    "agent_error",
    "transient_error",
    "replay_mismatch",
    "step_limit",
    "budget_exceeded",
    "invalid_output",
    "output_truncated",
    "child_failed",
    "model_error",
    "model_refused",
    "model_unavailable",
    "rate_limited",
    "quota_exceeded",
    "context_overflow",
    "not_found",
    "redis_full",
    "unavailable",
]

MAX_MESSAGE_CHARS = 4000


class ErrorInfo(BaseModel):
    """Why a run failed. `retryable` says whether the same request may succeed later."""

    code: str
    message: str
    retryable: bool = False

    @classmethod
    def of(cls, error: BaseException) -> "ErrorInfo":
        if isinstance(error, RunlaneError):
            return cls(code=error.code, message=printable(str(error)), retryable=error.retryable)
        return cls(code="agent_error", message=printable(f"{type(error).__name__}: {error}"))


class RunlaneError(Exception):
    """The root of every error that Runlane raises."""

    code: str = "agent_error"
    retryable: ClassVar[bool] = False

    def __init__(self, message: str, code: ErrorCode | None = None) -> None:
        super().__init__(message)
        if code:
            self.code = code


class UsageError(RunlaneError):
    """A mistake in code or settings. The message names the fix."""


class Refused(RunlaneError):
    """A request or command was turned down; `code` says why."""

    code = "invalid_request"


class FinalError(RunlaneError):
    """A fault that trying again will not fix."""


class ToolError(FinalError):
    """Raised by a tool to tell the model, in these words, what went wrong."""


class TransientError(RunlaneError):
    """A passing fault. Raised in a step or in `process`, it is retried after a back-off."""

    code = "transient_error"
    retryable = True
    lasting = False
    """It will outlast any back-off, so the run fails at once and the caller may send it again later."""


class Unavailable(TransientError):
    """Redis cannot be reached, or is full."""

    code = "unavailable"


class RunFailed(RunlaneError):
    """The awaited run ended in a `failed` event."""

    def __init__(self, message: str, run_id: str, error: ErrorInfo) -> None:
        super().__init__(message)
        self.run_id, self.error, self.code = run_id, error, error.code


class RunCancelled(RunlaneError):
    """The awaited run ended in a `cancelled` event."""


def printable(text: str) -> str:
    """Make an error's text safe to store: bounded, and free of lone surrogates."""
    return text[:MAX_MESSAGE_CHARS].encode(errors="backslashreplace").decode()


def did_you_mean(name: str, known: Iterable[str]) -> str:
    nearest = get_close_matches(name[:100], list(known), n=1, cutoff=0.5)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


def explain(error: ValidationError, *, under: str = "", known: Iterable[str] = ()) -> str:
    """Name each bad field in one line, without quoting its value."""
    problems = []
    for problem in error.errors(include_input=False, include_url=False)[:10]:
        field = ".".join(str(part) for part in (under, *problem["loc"]) if part != "")
        if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            problems.append(f"unknown field {field!r}{did_you_mean(str(problem['loc'][-1]), known)}")
        else:
            reason = problem["msg"].removeprefix("Value error, ")
            problems.append(f"{field}: {reason}" if field else reason)
    return printable("; ".join(problems))
