"""OpenAI's chat completions protocol, in which `model` names an agent."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from fastapi import APIRouter
from pydantic_core import from_json, to_json
from starlette.requests import Request as Http
from starlette.responses import Response

from runlane.client.following import FINAL_TYPES
from runlane.client.run import AsyncRun
from runlane.gateway.bodies import read_model
from runlane.gateway.chat_request import ChatRequest, start_run
from runlane.gateway.chat_text import OneWayText
from runlane.gateway.errors import GatewayError, Problem, problem
from runlane.gateway.holding import EventStream, Interrupted
from runlane.gateway.openapi import takes
from runlane.gateway.operations import list_agents, read_agent
from runlane.gateway.routing import backend_of
from runlane.openai_wire import wire_finish_reason, wire_usage
from runlane_schemas.errors import ErrorInfo, RunFailed, RunlaneError
from runlane_schemas.events import EVENTS, Completed, Event
from runlane_schemas.messages import as_text
from runlane_schemas.runs import AgentInfo

router = APIRouter(prefix="/v1", tags=["OpenAI-compatible"])

MAX_CHAT_BYTES = 16 * 1024 * 1024


@router.get("/models")
async def list_models(http: Http) -> dict[str, Any]:
    """Agents and presets, as models."""
    return {"object": "list", "data": [_as_model(agent) for agent in await list_agents(http)]}


@router.get("/models/{key}")
async def read_agent_as_model(http: Http, key: str) -> dict[str, Any]:
    return _as_model(await read_agent(http, key))


def _as_model(agent: AgentInfo) -> dict[str, Any]:
    return {"id": agent.key, "object": "model", "created": 0, "owned_by": "runlane"}


@router.post("/chat/completions", openapi_extra=takes(ChatRequest))
async def complete_chat(http: Http) -> Response:
    """Run the agent on the last message, with the earlier ones as history. Leaving cancels the run."""
    backend, chat = backend_of(http), await read_model(http, ChatRequest, MAX_CHAT_BYTES)
    agent = await read_agent(http, chat.model)
    completion = _Completion(await start_run(backend.client, agent, chat), agent)
    # The SDKs would retry a failure, and a new run would call its tools again.
    headers = {"x-request-id": completion.run.id, "x-should-retry": "false"}
    if chat.stream:
        frames = completion.frames(with_usage=bool(chat.stream_options and chat.stream_options.include_usage))
        return EventStream(frames, backend.chats, headers, on_cut=completion.error_frame)
    try:
        whole = await backend.chats.hold(completion.whole(), http.receive)
    except RunlaneError as error:
        return problem(await completion.give_up(error), headers)
    return Response(to_json(whole), headers=headers, media_type="application/json")


class _Completion:
    def __init__(self, run: AsyncRun, agent: AgentInfo) -> None:
        self.run, self._text = run, OneWayText(agent)
        self._head = {"id": f"chatcmpl-{run.id}", "created": int(time.time()), "model": agent.key}

    async def whole(self) -> dict[str, Any]:
        final = _completed(await self.run.final())
        message = {"role": "assistant", "content": _result_text(final)}
        choice = {"index": 0, "message": message, "finish_reason": wire_finish_reason(final.finish_reason)}
        usage = wire_usage(final.usage)
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": usage}

    async def frames(self, *, with_usage: bool) -> AsyncGenerator[str, None]:
        yield self._delta({"role": "assistant", "content": ""})
        async with aclosing(self.run.raw_events()) as batches:
            async for batch in batches:
                new = ""
                for event in batch:
                    if event.type == "chunk":
                        chunk = from_json(event.json)
                        new += self._text.chunk(chunk["step"], chunk["text"])
                    elif event.type == "reset":
                        self._text.reset(from_json(event.json)["step"])
                if batch[-1].type in FINAL_TYPES:
                    yield self._ending(new, _completed(EVENTS.validate_json(batch[-1].json)), with_usage)
                elif new:
                    yield self._delta({"content": new})

    def _ending(self, new: str, final: Completed, with_usage: bool) -> str:
        rest = new + self._text.rest_of(_result_text(final))
        frames = [self._delta({"content": rest})] if rest else []
        frames.append(self._delta({}, wire_finish_reason(final.finish_reason)))
        if with_usage:
            frames.append(self._frame(choices=[], usage=wire_usage(final.usage)))
        return "".join(frames) + "data: [DONE]\n\n"

    def _delta(self, delta: dict[str, str], finish_reason: str | None = None) -> str:
        return self._frame(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _frame(self, **fields: Any) -> str:
        return f"data: {to_json({**self._head, 'object': 'chat.completion.chunk', **fields}).decode()}\n\n"

    async def give_up(self, error: RunlaneError) -> ErrorInfo:
        """Nobody can come back for this answer, so a run that is still going is cancelled."""
        if isinstance(error, Interrupted):
            with suppress(RunlaneError):  # forgotten meanwhile, or Redis is away
                await self.run.cancel()
        return error.error if isinstance(error, RunFailed) else ErrorInfo.of(error)

    async def error_frame(self, error: RunlaneError) -> str:
        return f"data: {Problem(error=await self.give_up(error)).model_dump_json()}\n\n"


def _completed(final: Event) -> Completed:
    if final.type == "failed":
        raise RunFailed(final.error.message, final.run_id, final.error)
    if final.type != "completed":
        raise GatewayError("the run was cancelled", "cancelled")
    return final


def _result_text(final: Completed) -> str:
    return "" if final.output is None else as_text(final.output)
