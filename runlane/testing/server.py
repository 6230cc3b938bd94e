"""Any model client, served on loopback as an OpenAI-compatible chat completions server."""

import asyncio
from base64 import b64decode
from collections.abc import AsyncGenerator, Iterator
from concurrent.futures import Future
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from threading import Thread

from aiohttp import web
from pydantic_core import from_json, to_json

from runlane.openai_wire import wire_finish_reason, wire_usage
from runlane_agents.models.base import (
    BaseLLMClient,
    ContextOverflow,
    Delta,
    Finish,
    Image,
    ModelError,
    ModelOptions,
    ModelRequest,
    ModelUnavailable,
    QuotaExceeded,
    RateLimited,
    Thought,
    ToolSchema,
)
from runlane_agents.models.calls import Json, tool_call
from runlane_schemas.messages import Message

# Subclasses come before their parents.
ERROR_FORMS: list[tuple[type[Exception], int, str, str | None]] = [
    (RateLimited, 429, "requests", "rate_limit_exceeded"),
    (QuotaExceeded, 429, "insufficient_quota", "insufficient_quota"),
    (ContextOverflow, 400, "invalid_request_error", "context_length_exceeded"),
    (ModelError, 400, "invalid_request_error", None),
    (ModelUnavailable, 503, "server_error", None),
    (Exception, 500, "server_error", None),
]


@contextmanager
def serve_model(model: BaseLLMClient) -> Iterator[str]:
    """Serve `model` from a thread, on a free port, and give the URL to use as `OPENAI_BASE_URL`.

    When a client disconnects, the model's stream is cancelled.
    """
    app = web.Application(client_max_size=2**28)
    app.router.add_post("/v1/chat/completions", partial(_complete, model))
    app.on_cleanup.append(lambda _: model.close())
    with serve_app(app) as url:
        yield f"{url}/v1"


@contextmanager
def serve_app(app: web.Application) -> Iterator[str]:
    """Run an aiohttp application on a loop of its own, so that blocking code can call it."""
    url: Future[str] = Future()
    stop: Future[None] = Future()
    thread = Thread(target=lambda: asyncio.run(_serve(app, url, stop)), name="model-server", daemon=True)
    thread.start()
    try:
        yield url.result()
    finally:
        stop.set_result(None)
        thread.join()


async def _serve(app: web.Application, url: Future[str], stop: Future[None]) -> None:
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.01)
    try:
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    except Exception as error:
        url.set_exception(error)
        return
    url.set_result(f"http://127.0.0.1:{runner.addresses[0][1]}")
    await asyncio.wrap_future(stop)
    await runner.cleanup()


async def _complete(model: BaseLLMClient, http: web.Request) -> web.StreamResponse:
    try:
        body = from_json(await http.read())
        request, head = _request(body), {"id": "chatcmpl-scripted", "created": 0, "model": body["model"]}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        return _error_response(ModelError(f"malformed request: {error!r}"))
    async with aclosing(model.stream(request)) as deltas:
        try:
            if body.get("stream"):
                return await _stream(http, {**head, "object": "chat.completion.chunk"}, deltas)
            return web.json_response({**head, "object": "chat.completion", **await _collect(deltas)})
        except Exception as error:
            return _error_response(error)


async def _stream(http: web.Request, head: Json, deltas: AsyncGenerator[Delta, None]) -> web.StreamResponse:
    # Headers wait for the first delta, so that an early error gets its own status.
    delta = await anext(deltas, None)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(http)
    role, end = {"role": "assistant"}, b"data: [DONE]\n\n"
    try:
        while delta is not None:
            await response.write(_event({**head, **_chunk(delta, role)}))
            role, delta = {}, await anext(deltas, None)
    except Exception as error:
        end = _event(_error_form(error)[1])
    with suppress(ConnectionError):
        await response.write_eof(end)
    return response


async def _collect(deltas: AsyncGenerator[Delta, None]) -> Json:
    turn = [delta async for delta in deltas]
    if not turn or not isinstance(finish := turn[-1], Finish):
        raise ModelUnavailable("the model stopped before it finished")
    message = {"role": "assistant", "content": "".join(d for d in turn if isinstance(d, str))}
    if reasoning := "".join(d.text for d in turn if isinstance(d, Thought)):
        message["reasoning_content"] = reasoning
    return _last_chunk(finish, "message", message)


def _event(data: Json) -> bytes:
    return b"data: %b\n\n" % to_json(data)


def _chunk(delta: Delta, role: Json) -> Json:
    if isinstance(delta, Finish):
        return _last_chunk(delta, "delta", role)
    fields = {"content": delta} if isinstance(delta, str) else {"reasoning_content": delta.text}
    return {"choices": [{"index": 0, "delta": {**role, **fields}, "finish_reason": None}]}


def _last_chunk(finish: Finish, key: str, fields: Json) -> Json:
    calls = [
        {
            "index": index,
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.malformed or to_json(call.arguments).decode()},
        }
        for index, call in enumerate(finish.tool_calls)
    ]
    reason = wire_finish_reason(finish.reason, "tool_calls" if calls else "stop")
    fields = {**fields, "tool_calls": calls} if calls else fields
    choice = {"index": 0, key: fields, "finish_reason": reason}
    return {"choices": [choice], "usage": wire_usage(finish.usage)}


def _error_form(error: Exception) -> tuple[int, Json]:
    _, status, kind, code = next(form for form in ERROR_FORMS if isinstance(error, form[0]))
    message = repr(error) if status == 500 else str(error)
    return status, {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _error_response(error: Exception) -> web.Response:
    status, body = _error_form(error)
    response = web.json_response(body, status=status)
    if isinstance(error, RateLimited) and error.retry_after_seconds is not None:
        response.headers["Retry-After"] = str(error.retry_after_seconds).removesuffix(".0")
    return response


def _request(body: Json) -> ModelRequest:
    images: dict[str, Image] = {}
    tool_names: dict[str | None, str] = {}
    messages = [_message(wire, images, tool_names) for wire in body["messages"]]
    options = {name: body.get(name) for name in ModelOptions.model_fields if name != "extra"}
    options["max_tokens"] = body.get("max_completion_tokens", options["max_tokens"])
    if isinstance(options["stop"], str):
        options["stop"] = [options["stop"]]
    functions = [tool["function"] for tool in body.get("tools", ())]
    return ModelRequest(
        messages=[message for message in messages if message.role != "system"],
        system="\n\n".join(message.content for message in messages if message.role == "system"),
        tools=[ToolSchema(f["name"], f.get("description", ""), f.get("parameters", {})) for f in functions],
        output_schema=body.get("response_format", {}).get("json_schema", {}).get("schema"),
        options=ModelOptions.model_validate(options),
        images=images,
    )


def _message(wire: Json, images: dict[str, Image], tool_names: dict[str | None, str]) -> Message:
    content = wire.get("content") or ""
    parts: list[Json] = [{"type": "text", "text": content}] if isinstance(content, str) else content
    calls = [
        tool_call(call["id"], call["function"]["name"], call["function"]["arguments"])
        for call in wire.get("tool_calls") or ()
    ]
    tool_names.update((call.id, call.name) for call in calls)
    return Message(
        role="system" if wire["role"] == "developer" else wire["role"],
        content="".join(part["text"] for part in parts if part["type"] == "text"),
        tool_calls=calls,
        call_id=wire.get("tool_call_id"),
        name=tool_names.get(wire.get("tool_call_id")),
        files=[
            _keep_image(part["image_url"]["url"], images) for part in parts if part["type"] == "image_url"
        ],
    )


def _keep_image(data_url: str, images: dict[str, Image]) -> str:
    media_type, data = data_url.removeprefix("data:").split(";base64,")
    file_id = f"image-{len(images) + 1}"
    images[file_id] = Image(media_type, b64decode(data))
    return file_id
