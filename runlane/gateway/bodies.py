"""Reads request bodies, never holding more than the limit."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import Request

from runlane.gateway.errors import GatewayError
from runlane_schemas.errors import Refused, explain
from runlane_schemas.requests import MAX_REQUEST_BYTES, read_json

Body = TypeVar("Body", bound=BaseModel)


async def read_body(http: Request, max_bytes: int = MAX_REQUEST_BYTES) -> bytes:
    _check_size(int(http.headers.get("content-length", 0)), max_bytes)
    pieces, size = [], 0
    async for piece in http.stream():
        _check_size(size := size + len(piece), max_bytes)
        pieces.append(piece)
    return b"".join(pieces)


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise GatewayError(f"the body is larger than the limit of {max_bytes:,} bytes", "too_large")


async def read_model(http: Request, model: type[Body], max_bytes: int = MAX_REQUEST_BYTES) -> Body:
    data = read_json(await read_body(http, max_bytes), max_bytes)
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise Refused(explain(error, known=model.model_fields)) from None
