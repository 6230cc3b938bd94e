"""What routes have in common."""

from dataclasses import dataclass
from typing import Annotated, cast

from fastapi import Query
from pydantic import BaseModel
from starlette.requests import Request

from runlane.client.asynchronous import AsyncClient
from runlane.gateway.holding import Held

Limit = Annotated[int, Query(ge=1, le=1000)]


@dataclass(frozen=True, slots=True)
class Backend:
    client: AsyncClient
    resumable: Held
    chats: Held


class Accepted(BaseModel):
    id: str
    """The run's id."""


def backend_of(http: Request) -> Backend:
    """Not a FastAPI dependency, since solving one costs every request time."""
    return cast(Backend, http.app.state.backend)


def client_of(http: Request) -> AsyncClient:
    return backend_of(http).client
