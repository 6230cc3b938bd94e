"""What providers say when they fail, sorted into the errors of `base`."""

import math
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from pydantic_core import from_json, to_json

from runlane_agents.models.base import (
    ContextOverflow,
    ModelError,
    ModelUnavailable,
    QuotaExceeded,
    RateLimited,
)
from runlane_schemas.errors import RunlaneError

MAX_DETAIL_CHARS = 600
MIN_SECRET_CHARS = 8  # Shorter ones are placeholders, such as "x" or "ollama".

KEY_OR_PASSWORD = re.compile(r"\b(?:sk-|AIza)[\w*-]{8,}|(?<=://)[^/\s@]+(?=@)")
QUOTA = re.compile(r"insufficient_quota|billing_|credit balance is too low|specified (\w+ )?API usage limits")
OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|prompt is too long|maximum model length|request_too_large"
    r"|input token count.*exceeds|reduce the length of the messages",
    re.IGNORECASE,
)
REFUSAL = re.compile(r"content_filter|policy_violation|bio_policy|invalid_prompt")

# An error inside a stream has no status of its own, only a name.
STATUS_BY_NAME = {
    "rate_limit_exceeded": 429,
    "rate_limit_error": 429,
    "too_many_requests": 429,
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
}


class Faults:
    """Makes one client's errors. Each names the model, and none holds a key."""

    def __init__(self, model: str, secrets: Iterable[str | None] = ()) -> None:
        self._model = model
        self._secrets = [secret for secret in secrets if secret and len(secret) >= MIN_SECRET_CHARS]

    def broken(self, cause: str | BaseException) -> ModelUnavailable:
        """The connection failed, or the stream made no sense."""
        detail = cause if isinstance(cause, str) else f"{type(cause).__name__}: {cause}"
        return ModelUnavailable(self._say(detail.removesuffix(": ")))

    def reported(
        self, body: object, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> RunlaneError:
        """The provider sent an error: as a response with `status`, or inside a stream."""
        error = _error_object(body)
        detail = str(error.get("message") or error.get("detail") or to_json(error).decode())
        message = self._say(f"HTTP {status}: {detail}" if status else detail)
        names = f"{error.get('code')} {error.get('type')}"
        status = status or _status_of(error)
        if status == 402 or QUOTA.search(f"{names} {detail}"):
            return QuotaExceeded(message)
        if status == 429:
            if detail.startswith("Request too large"):  # Over the whole limit for a minute: waiting won't do.
                return ContextOverflow(message)
            return RateLimited(message, _retry_after_seconds(headers or {}, error))
        if status == 413 or OVERFLOW.search(f"{names} {detail}"):
            return ContextOverflow(message)
        if status >= 500 or status in (408, 409, 498, 499):
            return ModelUnavailable(message)
        return ModelError(message, "model_refused" if REFUSAL.search(names) else None)

    def _say(self, detail: str) -> str:
        for secret in self._secrets:
            detail = detail.replace(secret, "***")
        return f"{self._model}: {' '.join(KEY_OR_PASSWORD.sub('***', detail).split())[:MAX_DETAIL_CHARS]}"


def _error_object(body: object) -> dict[str, Any]:
    if isinstance(body, bytes):
        try:
            body = from_json(body)
        except ValueError:
            return {"message": body.decode(errors="replace") or "no reason given"}
    if isinstance(body, list) and body:
        return _error_object(body[0])
    if not isinstance(body, dict):
        return {"message": str(body)}
    inner = body.get("error")
    if isinstance(inner, str):
        return {"message": inner, **body}
    return _error_object(inner) if inner else body


def _status_of(error: dict[str, Any]) -> int:
    code, kind = str(error.get("code")), str(error.get("type"))
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    if "image" in code or REFUSAL.search(code):
        return 400
    return STATUS_BY_NAME.get(code) or STATUS_BY_NAME.get(kind, 500)


def _retry_after_seconds(headers: Mapping[str, str], error: dict[str, Any]) -> float | None:
    after = headers.get("retry-after", "")
    in_body = re.search(r'"retryDelay":"([\d.]+)s"', to_json(error).decode())  # Google's form
    for text, unit in ((headers.get("retry-after-ms", ""), 0.001), (after, 1), (in_body and in_body[1], 1)):
        with suppress(ValueError):
            if text and 0 <= (seconds := float(text) * unit) < math.inf:
                return seconds
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(after).timestamp() - time.time())
    return None
