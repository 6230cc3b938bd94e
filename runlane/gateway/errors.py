"""The one shape that every error has over HTTP, and the status that goes with each code."""

from collections.abc import Mapping

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from runlane_schemas.errors import ErrorInfo, RunlaneError

_STATUSES = {
    "invalid_request": 400,
    "context_overflow": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "unknown_agent": 404,
    "method_not_allowed": 405,
    "id_conflict": 409,
    "busy": 409,
    "cancelled": 409,
    "too_large": 413,
    "rate_limited": 429,
    "quota_exceeded": 429,
    "internal_error": 500,
    "unavailable": 503,
    "redis_full": 503,
    "timeout": 504,
}
_RUN_FAILED = 502

EXPECTED = (RunlaneError, HTTPException, RequestValidationError, ClientDisconnect)


class Problem(BaseModel):
    error: ErrorInfo


class GatewayError(RunlaneError):
    """An error whose code only HTTP has."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


def problem(error: ErrorInfo, headers: Mapping[str, str] | None = None) -> Response:
    status = _STATUSES.get(error.code, _RUN_FAILED)
    headers = {"retry-after": "1", **(headers or {})} if status == 503 else headers
    return Response(Problem(error=error).model_dump_json(), status, headers, "application/json")


async def answer_error(request: Request, error: Exception) -> Response:
    headers = None
    match error:
        case RunlaneError() if error.code in _STATUSES:
            return problem(ErrorInfo.of(error))
        case HTTPException():
            code = "method_not_allowed" if error.status_code == 405 else "not_found"
            message, headers = f"{error.detail}: /openapi.json lists the routes", error.headers
        case RequestValidationError():
            code = "invalid_request"
            message = "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
        case ClientDisconnect():
            code, message = "invalid_request", "the body ended early"
        case _ if isinstance(error, RunlaneError):
            code, message = "internal_error", str(error)
        case _:
            code, message = "internal_error", "the gateway failed; its log says why"
    return problem(ErrorInfo(code=code, message=message), headers)
