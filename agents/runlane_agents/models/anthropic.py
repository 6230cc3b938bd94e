"""Anthropic's Messages protocol, on its SDK."""

from base64 import b64encode
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack
from functools import partial

import httpx2
from anthropic import (
    APIConnectionError,
    APIStatusError,
    AsyncAnthropic,
    BadRequestError,
    DefaultAioHttpClient,
)

from runlane_agents.models.base import BaseLLMClient, Delta, Finish, FinishReason, Image, ModelRequest
from runlane_agents.models.calls import Json, tool_call
from runlane_agents.models.connections import (
    CONNECT_TIMEOUT_SECONDS,
    NETWORK_ERRORS,
    UNCOMPRESSED,
    PerLoop,
    drain,
)
from runlane_agents.models.faults import Faults
from runlane_agents.models.history import turns, with_reasoning
from runlane_agents.models.quirks import drop_all
from runlane_agents.models.schemas import strict_schema
from runlane_agents.models.settings import required, setting, url_setting
from runlane_agents.models.turn import Turn
from runlane_schemas.messages import Message, Usage

ANTHROPIC_URL = "https://api.anthropic.com"
DEFAULT_MAX_TOKENS = 16_000  # The protocol requires a limit.
OPTION_NAMES = {
    "temperature": "temperature",
    "top_p": "top_p",
    "max_tokens": "max_tokens",
    "stop": "stop_sequences",
}
FINISH_REASONS: dict[str, FinishReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refusal",
}
THINKING = ("thinking", "redacted_thinking")
DELTA_FIELDS = ("thinking", "signature", "partial_json")


class AnthropicClient(BaseLLMClient):
    def __init__(self, model: str, *, base_url: str | None = None, api_key: str | None = None) -> None:
        super().__init__(model)
        self._key = f"anthropic:{model}"
        url = url_setting("ANTHROPIC_BASE_URL", base_url) or ANTHROPIC_URL
        token = None if setting("ANTHROPIC_API_KEY", api_key) else setting("ANTHROPIC_AUTH_TOKEN")
        key = None if token else required(self._key, "ANTHROPIC_API_KEY", api_key)
        self._faults = Faults(self._key, [key, token])
        self._sdks = PerLoop(partial(_new_sdk, url, key, token), AsyncAnthropic.close)

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Delta, None]:
        turn = AnthropicTurn(self._key, self._faults)
        try:
            async with AsyncExitStack() as stack:
                reads = await self._send(self._body(request), stack)
                while not turn.ended and (data := await anext(reads, b"")):
                    for delta in turn.feed(data):
                        yield delta
                await drain(reads)
        except APIStatusError as error:
            raise self._faults.reported(error.body, error.status_code, error.response.headers) from None
        except APIConnectionError as error:
            raise self._faults.broken(error.__cause__ or error) from None
        except NETWORK_ERRORS as error:
            raise self._faults.broken(error) from None
        for delta in turn.finish():
            yield delta

    async def close(self) -> None:
        await self._sdks.close()

    async def _send(self, body: Json, stack: AsyncExitStack) -> AsyncIterator[bytes]:
        # `extra_body` is sent as it is, and may hold options that the SDK has no argument for.
        call = self._sdks.get().messages.with_streaming_response.create(
            model=self.model, max_tokens=body["max_tokens"], messages=[], stream=True, extra_body=body
        )
        try:
            return (await stack.enter_async_context(call)).iter_bytes()
        except BadRequestError as error:
            # Within one tool loop too, a shorter window or a new system prompt voids a signature.
            if "thinking" in error.message and _drop_thinking(body["messages"]):
                return await self._send(body, stack)
            raise

    def _body(self, request: ModelRequest) -> Json:
        messages: list[Json] = [
            {"role": "assistant" if is_model else "user", "content": blocks}
            for is_model, blocks in turns(request.messages, partial(self._blocks, request))
        ]
        # Thinking is bound to the exact messages before it, and those of past turns get summarised or cut.
        last_question = max(place for place, message in enumerate(messages) if _is_question(message))
        _drop_thinking(messages[:last_question])
        body: Json = {"model": self.model, "max_tokens": DEFAULT_MAX_TOKENS, "messages": messages}
        body.update(request.options.chosen(OPTION_NAMES))
        if request.system:
            body["system"] = request.system
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
        if effort := request.options.reasoning_effort:
            body["output_config"] = {"effort": effort}
        if request.output_schema and (schema := strict_schema(request.output_schema)):
            body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
        return request.options.with_extra(body)

    def _blocks(self, request: ModelRequest, message: Message) -> list[Json]:
        if message.role == "tool":
            content = message.content or ("failed" if message.is_error else "")  # An error may not be empty.
            return [
                {
                    "type": "tool_result",
                    "tool_use_id": message.call_id,
                    "content": content,
                    "is_error": message.is_error,
                }
            ]
        blocks = [_image(image) for image in request.images_of(message)]
        if message.content.strip():
            blocks.append({"type": "text", "text": message.content})
        blocks += [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in message.tool_calls
        ]
        return with_reasoning(blocks, message.provider_data.get(self._key, ()))


class AnthropicTurn(Turn):
    def __init__(self, key: str, faults: Faults) -> None:
        super().__init__(key, faults)
        self._blocks: dict[int, Json] = {}
        self._usage: Json = {}

    def read(self, event: Json) -> None:
        match event["type"]:
            case "content_block_delta":
                self._read_delta(self._blocks[event["index"]], event["delta"])
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                self.text.append(block.get("text", ""))
            case "message_start":
                self._count(event["message"])
            case "message_delta":
                self._count(event)
                if reason := event["delta"].get("stop_reason"):
                    if reason == "schema_enforcement_failed":  # Such an answer must be discarded.
                        raise self.faults.broken(f"the model gave up ({reason})")
                    self.reason = FINISH_REASONS.get(reason, "stop")
            case "message_stop":
                self.ended = True

    def result(self, reason: FinishReason) -> Finish:
        blocks = list(self._blocks.values())
        calls = [
            tool_call(block.get("id"), block["name"], block.get("partial_json") or block.get("input"))
            for block in blocks
            if block["type"] == "tool_use"
        ]
        signed = [[place, block] for place, block in enumerate(blocks) if block["type"] in THINKING]
        return Finish(reason, calls, _usage(self._usage), {self.key: signed} if calls and signed else {})

    def _read_delta(self, block: Json, delta: Json) -> None:
        if thought := delta.get("thinking"):
            self.thoughts.append(thought)
        else:
            self.text.append(delta.get("text", ""))
        for name in DELTA_FIELDS:
            if name in delta:
                block[name] = (block.get(name) or "") + delta[name]

    def _count(self, holder: Json) -> None:
        self._usage.update((name, count) for name, count in (holder.get("usage") or {}).items() if count)


def _new_sdk(base_url: str, api_key: str | None, auth_token: str | None) -> AsyncAnthropic:
    return AsyncAnthropic(
        base_url=base_url,
        api_key=api_key,
        auth_token=auth_token,
        max_retries=0,
        timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS),
        default_headers=UNCOMPRESSED,
        # Zero is aiohttp's "no cap"; None would leave its default of 100.
        http_client=DefaultAioHttpClient(limits=httpx2.Limits(max_connections=0), follow_redirects=False),
    )


def _is_question(message: Json) -> bool:
    return bool(message["role"] == "user" and message["content"][0]["type"] != "tool_result")


def _drop_thinking(messages: list[Json]) -> bool:
    return sum(drop_all(message["content"], *THINKING) for message in messages) > 0


def _image(image: Image) -> Json:
    source = {"type": "base64", "media_type": image.media_type, "data": b64encode(image.data).decode()}
    return {"type": "image", "source": source}


def _usage(usage: Json) -> Usage:
    cached = usage.get("cache_read_input_tokens", 0)
    return Usage(
        input_tokens=usage.get("input_tokens", 0) + usage.get("cache_creation_input_tokens", 0) + cached,
        output_tokens=usage.get("output_tokens", 0),
        cached_tokens=cached,
        reasoning_tokens=usage.get("output_tokens_details", {}).get("thinking_tokens", 0),
    )
