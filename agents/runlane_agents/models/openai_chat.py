"""The chat completions protocol: OpenAI, Azure OpenAI and any compatible server."""

import re
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

from pydantic_core import to_json

from runlane_agents.models.base import BaseLLMClient, Delta, Finish, FinishReason, ModelOptions, ModelRequest
from runlane_agents.models.calls import Json, tool_call
from runlane_agents.models.chat_quirks import CHAT_QUIRKS, use_max_completion_tokens
from runlane_agents.models.endpoint import Endpoint
from runlane_agents.models.faults import Faults
from runlane_agents.models.history import portable
from runlane_agents.models.openai_common import (
    azure_endpoint,
    data_url,
    function,
    openai_endpoint,
    output_format,
    read_usage,
)
from runlane_agents.models.quirks import Quirks
from runlane_agents.models.turn import Turn
from runlane_schemas.messages import Message, ToolCall

# Any characters: some models are trained on ids such as "functions.search:0" and need them back.
CALL_ID = re.compile(r".{1,40}")
OPTION_NAMES = {name: name for name in ModelOptions.model_fields if name != "extra"}
FINISH_REASONS: dict[str, FinishReason] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "refusal",
}
FAILED = {"error", "abort", "insufficient_system_resource"}


class OpenAIChatClient(BaseLLMClient):
    def __init__(self, model: str, *, base_url: str | None = None, api_key: str | None = None) -> None:
        super().__init__(model)
        self._key = f"openai-chat:{model}"
        self._endpoint = self._locate(base_url, api_key)
        self._quirks = Quirks(*CHAT_QUIRKS)
        self._hosted = self._is_hosted()

    def stream(self, request: ModelRequest) -> AsyncGenerator[Delta, None]:
        turn = ChatTurn(self._key, self._endpoint.faults)
        return self._endpoint.stream(self._body(request), turn, self._quirks)

    async def close(self) -> None:
        await self._endpoint.close()

    def _locate(self, base_url: str | None, api_key: str | None) -> Endpoint:
        return openai_endpoint(self.model, "chat/completions", base_url, api_key)

    def _is_hosted(self) -> bool:
        """Whether OpenAI's own software answers, rather than a server that imitates it."""
        return (self._endpoint.url.host or "").endswith((".openai.com", ".openai.azure.com"))

    def _body(self, request: ModelRequest) -> Json:
        messages = [{"role": "system", "content": request.system}] if request.system else []
        messages += [self._message(message, request) for message in portable(request.messages, CALL_ID)]
        body: Json = {"model": self.model, "messages": messages, "stream": True}
        body.update(request.options.chosen(OPTION_NAMES), stream_options={"include_usage": True})
        if self._hosted:
            use_max_completion_tokens(body)
        if request.tools:
            body["tools"] = [{"type": "function", "function": function(tool)} for tool in request.tools]
        # Other servers enforce a format with a grammar, which leaves the model no way to call a tool.
        if request.output_schema and (self._hosted or not request.tools):
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": output_format(request.output_schema),
            }
        self._quirks.apply(body)
        return request.options.with_extra(body)

    def _message(self, message: Message, request: ModelRequest) -> Json:
        wire: Json = {"role": message.role, "content": message.content}
        if message.role == "tool":
            wire["tool_call_id"] = message.call_id
        elif message.tool_calls:
            wire["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": to_json(call.arguments).decode()},
                    **call.provider_data.get(self._key, {}),
                }
                for call in message.tool_calls
            ]
            wire.update(message.provider_data.get(self._key, {}))
        elif message.files and (images := request.images_of(message)):
            text = [{"type": "text", "text": message.content}] if message.content else []
            shown = [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in images]
            wire["content"] = [*text, *shown]
        return wire


class AzureOpenAIClient(OpenAIChatClient):
    """`model` is the deployment's name, and `base_url` the resource's endpoint."""

    def _locate(self, base_url: str | None, api_key: str | None) -> Endpoint:
        return azure_endpoint(self.model, base_url, api_key)

    def _is_hosted(self) -> bool:
        return True


@dataclass(slots=True)
class PartialCall:
    index: int | None
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    send_back: Json = field(default_factory=dict)

    def is_continued_by(self, call_id: str | None, name: str | None) -> bool:
        """Indexes may be absent or all zero, so a new id or name also starts a new call."""
        if call_id and self.id:
            return call_id == self.id and not (name and self.name and name != self.name)
        if not (name and self.name):
            return True
        # Some servers repeat the name on every piece of the arguments.
        so_far = tool_call(self.id, name, "".join(self.arguments))
        return name == self.name and (so_far.malformed is not None or not self.arguments)


class ChatTurn(Turn):
    def __init__(self, key: str, faults: Faults) -> None:
        super().__init__(key, faults)
        self._calls: list[PartialCall] = []
        self._reasoning: dict[str, list[str]] = {}
        self._usage: Json = {}
        self._refused = False

    def read(self, event: Json) -> None:
        if usage := event.get("usage"):
            self._usage = usage  # Where it comes more than once, it is a running total.
        for choice in event.get("choices") or ():
            if choice.get("index"):  # Only the first answer is read, if `n` asked for more.
                continue
            if delta := choice.get("delta"):
                if text := delta.get("content"):
                    self.text.append(text)
                if not text or len(delta) > 1:  # Most chunks hold text and nothing else.
                    self._read_rest(delta)
            if reason := choice.get("finish_reason"):
                if reason in FAILED:
                    raise self.faults.reported(choice.get("error") or f"the server gave up ({reason})")
                self.reason = FINISH_REASONS.get(reason, self.reason or "stop")

    def result(self, reason: FinishReason) -> Finish:
        calls: list[ToolCall] = []
        for call in self._calls:
            call_id = None if any(earlier.id == call.id for earlier in calls) else call.id
            kept = {self.key: call.send_back} if call.send_back else None
            calls.append(tool_call(call_id, call.name, "".join(call.arguments), kept))
        # Only a tool turn's reasoning is wanted back, so no other is stored.
        reasoning = {name: "".join(parts) for name, parts in self._reasoning.items()} if calls else None
        usage = read_usage(self._usage, "prompt_tokens", "completion_tokens")
        return Finish(
            "refusal" if self._refused else reason, calls, usage, {self.key: reasoning} if reasoning else {}
        )

    def _read_rest(self, delta: Json) -> None:
        name = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if thought := delta.get(name):
            self.thoughts.append(thought)
            self._reasoning.setdefault(name, []).append(thought)
        if refusal := delta.get("refusal"):
            self.text.append(refusal)
            self._refused = True
        for piece in delta.get("tool_calls") or ():
            self._read_call(piece)
            self.text.append("")

    def _read_call(self, piece: Json) -> None:
        index, call_id, named = piece.get("index"), piece.get("id"), piece.get("function") or {}
        name, arguments = named.get("name"), named.get("arguments")
        same_index = [call for call in self._calls if index is None or call.index == index]
        latest = same_index[-1] if same_index else None
        call = next((each for each in reversed(same_index) if each.id == call_id), latest)
        if call is None or not call.is_continued_by(call_id, name):
            self._calls.append(call := PartialCall(index))
        call.id, call.name = call.id or call_id or "", call.name or name or ""
        if arguments not in (None, ""):
            call.arguments.append(arguments if isinstance(arguments, str) else to_json(arguments).decode())
        if extra := piece.get("extra_content"):  # Gemini's thought signature
            call.send_back["extra_content"] = extra
