"""The Gemini Developer API, on Google's SDK."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple

import aiohttp
from google.genai import Client, errors, types
from yarl import URL

from runlane_agents.models.base import BaseLLMClient, Delta, Finish, FinishReason, ModelRequest
from runlane_agents.models.calls import Json, tool_call
from runlane_agents.models.connections import NETWORK_ERRORS, PerLoop, new_session
from runlane_agents.models.faults import Faults
from runlane_agents.models.history import turns
from runlane_agents.models.schemas import strict_schema
from runlane_agents.models.settings import required, setting, url_setting
from runlane_agents.models.turn import WRONG_SHAPE, Turn
from runlane_schemas.messages import Message, ToolCall, Usage

GEMINI_URL = "https://generativelanguage.googleapis.com/"
NO_SIGNATURE = "skip_thought_signature_validator"  # Google's stand-in, for a call that another model made.
OPTION_NAMES = {
    "temperature": "temperature",
    "top_p": "top_p",
    "max_tokens": "max_output_tokens",
    "stop": "stop_sequences",
    "seed": "seed",
}
REFUSALS = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
FINISH_REASONS: dict[str, FinishReason] = {
    "STOP": "stop",
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
    **dict.fromkeys(REFUSALS, "refusal"),
}

# Closing the SDK's stream leaves its connection open until garbage collection, so we keep hold of it.
_opened: ContextVar[list[aiohttp.ClientResponse]] = ContextVar("gemini_responses")


class _Link(NamedTuple):
    sdk: Client
    session: aiohttp.ClientSession

    async def close(self) -> None:
        await self.session.close()
        await self.sdk.aio.aclose()


class GeminiClient(BaseLLMClient):
    def __init__(self, model: str, *, base_url: str | None = None, api_key: str | None = None) -> None:
        super().__init__(model)
        self._key = f"gemini:{model}"
        url = url_setting("GOOGLE_GEMINI_BASE_URL", base_url) or GEMINI_URL
        key = setting("GOOGLE_API_KEY", api_key) or required(self._key, "GEMINI_API_KEY")
        self._faults = Faults(self._key, [key])
        self._links = PerLoop(partial(_new_link, url, key), _Link.close)

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Delta, None]:
        turn = GeminiTurn(self._key, self._faults)
        responses: list[aiohttp.ClientResponse] = []
        chunks = await self._links.get().sdk.aio.models.generate_content_stream(
            model=self.model, contents=self._contents(request), config=_config(request)
        )
        try:
            while chunk := await _next_chunk(chunks, responses):
                turn.read(chunk.model_dump(mode="json", exclude_none=True, exclude={"sdk_http_response"}))
                for delta in turn.take():
                    yield delta
        except errors.APIError as error:
            raise self._faults.reported(error.details, error.code, responses[-1].headers) from None
        except (*NETWORK_ERRORS, *WRONG_SHAPE) as error:
            raise self._faults.broken(error) from None
        finally:
            for response in responses:
                response.close()
        for delta in turn.finish():
            yield delta

    async def close(self) -> None:
        await self._links.close()

    def _contents(self, request: ModelRequest) -> list[types.ContentUnion]:
        return [
            types.Content.model_validate({"role": "model" if is_model else "user", "parts": parts})
            for is_model, parts in turns(request.messages, partial(self._parts, request))
        ]

    def _parts(self, request: ModelRequest, message: Message) -> list[Json]:
        if message.role == "tool":
            result = {"error" if message.is_error else "output": message.content}
            return [{"function_response": {"id": message.call_id, "name": message.name, "response": result}}]
        images = request.images_of(message)
        parts: list[Json] = [{"inline_data": {"mime_type": i.media_type, "data": i.data}} for i in images]
        if message.content.strip():
            parts.append({"text": message.content})
        return parts + [
            {
                "function_call": {"id": call.id, "name": call.name, "args": call.arguments},
                # Of parallel calls, only the first is signed.
                "thought_signature": call.provider_data.get(self._key, None if place else NO_SIGNATURE),
            }
            for place, call in enumerate(message.tool_calls)
        ]


class GeminiTurn(Turn):
    def __init__(self, key: str, faults: Faults) -> None:
        super().__init__(key, faults)
        self._calls: list[ToolCall] = []
        self._usage: Json = {}

    def read(self, event: Json) -> None:
        self._usage.update(event.get("usage_metadata", {}))
        if event.get("prompt_feedback", {}).get("block_reason"):
            self.reason = "refusal"
        for candidate in event.get("candidates", [])[:1]:
            for part in candidate.get("content", {}).get("parts", ()):
                self._read_part(part)
            if reason := candidate.get("finish_reason"):
                if reason not in FINISH_REASONS:  # Such as a malformed call; another try may do better.
                    raise self.faults.broken(f"the model gave up ({reason})")
                self.reason = FINISH_REASONS[reason]

    def result(self, reason: FinishReason) -> Finish:
        thoughts = self._usage.get("thoughts_token_count", 0)
        usage = Usage(
            input_tokens=self._usage.get("prompt_token_count", 0),
            output_tokens=self._usage.get("candidates_token_count", 0) + thoughts,
            cached_tokens=self._usage.get("cached_content_token_count", 0),
            reasoning_tokens=thoughts,
        )
        return Finish(reason, self._calls, usage)

    def _read_part(self, part: Json) -> None:
        (self.thoughts if part.get("thought") else self.text).append(part.get("text", ""))
        if call := part.get("function_call"):
            signature = {self.key: part["thought_signature"]} if "thought_signature" in part else None
            self._calls.append(tool_call(call.get("id"), call["name"], call.get("args"), signature))


def _config(request: ModelRequest) -> types.GenerateContentConfig:
    config = request.options.chosen(OPTION_NAMES)
    config["http_options"] = {"extra_body": request.options.extra}
    config["automatic_function_calling"] = {"disable": True}
    config["automatic_continuation"] = False
    if request.system:
        config["system_instruction"] = request.system
    if effort := request.options.reasoning_effort:
        config["thinking_config"] = {"thinking_level": effort.upper()}
    if request.tools:
        functions = [
            {"name": tool.name, "description": tool.description, "parameters_json_schema": tool.parameters}
            for tool in request.tools
        ]
        config["tools"] = [{"function_declarations": functions}]
    elif request.output_schema:  # Many models refuse JSON mode beside tools.
        config["response_mime_type"] = "application/json"
        config["response_json_schema"] = strict_schema(request.output_schema)
    return types.GenerateContentConfig.model_validate(config)


def _new_link(base_url: str, api_key: str) -> _Link:
    session = new_session(URL(base_url), {}, _note_response)
    # Without retry options of its own, the SDK sleeps and tries a failed connection again.
    once = types.HttpRetryOptions(attempts=1)
    options = types.HttpOptions(base_url=base_url, aiohttp_client=session, retry_options=once)
    return _Link(Client(vertexai=False, api_key=api_key, http_options=options), session)


async def _note_response(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    response = await send(request)
    _opened.get().append(response)
    return response


async def _next_chunk(
    chunks: AsyncIterator[types.GenerateContentResponse], responses: list[aiohttp.ClientResponse]
) -> types.GenerateContentResponse | None:
    token = _opened.set(responses)
    try:
        return await anext(chunks, None)
    finally:
        _opened.reset(token)
