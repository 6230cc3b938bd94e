"""Puts the gateway together."""

from importlib.metadata import version

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from runlane.gateway import chat, groups, operations, runs, users
from runlane.gateway.errors import EXPECTED, Problem, answer_error
from runlane.gateway.guard import Guard
from runlane.gateway.openapi import describe
from runlane.gateway.pages import console_routes
from runlane.gateway.routing import Backend


def create_app(backend: Backend, token: str | None) -> ASGIApp:
    app = FastAPI(
        title="Runlane",
        version=version("runlane"),
        openapi_url=None,  # and with it the documentation pages, which load from a CDN
        redirect_slashes=False,
        exception_handlers=dict.fromkeys((*EXPECTED, Exception), answer_error),
        responses={"default": {"model": Problem, "description": "An error."}},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.backend = backend
    for module in (runs, chat, groups, users, operations):
        app.include_router(module.router)
    document = JSONResponse(describe(app, has_token=token is not None))
    pages = [Route("/openapi.json", document, methods=["GET"]), *console_routes()]
    app.router.routes += pages
    return Guard(_with_shortcut(app), token, public={"/healthz", "/readyz", *(page.path for page in pages)})


def _with_shortcut(app: FastAPI) -> ASGIApp:
    """`POST /runs` goes straight to its handler: FastAPI's layers would cost as much as the work."""

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] != "/runs" or scope["method"] != "POST":
            return await app(scope, receive, send)
        http = Request({**scope, "app": app}, receive)
        try:
            response = await runs.submit(http)
        except EXPECTED as error:
            response = await answer_error(http, error)
        except Exception as error:
            await (await answer_error(http, error))(scope, receive, send)
            raise  # for the server to log
        return await response(scope, receive, send)

    return dispatch
