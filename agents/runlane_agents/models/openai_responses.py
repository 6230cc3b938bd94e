"""OpenAI's Responses protocol, without state: the provider stores nothing between turns."""

from collections.abc import AsyncGenerator

from pydantic_core import to_json

from runlane_agents.models.base import BaseLLMClient, Delta, Finish, FinishReason, ModelError, ModelRequest
from runlane_agents.models.calls import Json, tool_call
from runlane_agents.models.faults import Faults
from runlane_agents.models.history import portable, with_reasoning
from runlane_agents.models.openai_common import data_url, function, openai_endpoint, output_format, read_usage
from runlane_agents.models.quirks import Quirk, Quirks, drop_all
from runlane_agents.models.turn import Turn
from runlane_schemas.messages import Message

OPTION_NAMES = {"temperature": "temperature", "top_p": "top_p", "max_tokens": "max_output_tokens"}
# Reasoning encrypted for another organisation would otherwise fail every later turn of a conversation.
QUIRKS = Quirks(
    Quirk(rb"encrypted.content", lambda body: drop_all(body["input"], "reasoning"), lasting=False)
)


class OpenAIResponsesClient(BaseLLMClient):
    def __init__(self, model: str, *, base_url: str | None = None, api_key: str | None = None) -> None:
        super().__init__(model)
        self._key = f"openai-responses:{model}"
        self._endpoint = openai_endpoint(model, "responses", base_url, api_key)

    def stream(self, request: ModelRequest) -> AsyncGenerator[Delta, None]:
        turn = ResponsesTurn(self._key, self._endpoint.faults)
        return self._endpoint.stream(self._body(request), turn, QUIRKS)

    async def close(self) -> None:
        await self._endpoint.close()

    def _body(self, request: ModelRequest) -> Json:
        options = request.options
        if options.stop:
            raise ModelError(f"the Responses protocol has no `stop` option; use 'openai-chat:{self.model}'")
        items = [item for message in portable(request.messages) for item in self._items(message, request)]
        body: Json = {"model": self.model, "input": items, "stream": True, "store": False}
        body.update(options.chosen(OPTION_NAMES))
        if request.system:
            body["instructions"] = request.system
        if options.reasoning_effort:
            body["reasoning"] = {"effort": options.reasoning_effort}
        if request.tools:  # Tools are strict here unless told otherwise, which makes every argument required.
            body["tools"] = [
                {"type": "function", **function(tool), "strict": False} for tool in request.tools
            ]
        if request.output_schema:
            body["text"] = {"format": {"type": "json_schema", **output_format(request.output_schema)}}
        return options.with_extra(body)

    def _items(self, message: Message, request: ModelRequest) -> list[Json]:
        if message.role == "tool":
            return [{"type": "function_call_output", "call_id": message.call_id, "output": message.content}]
        if message.role == "user":
            images = [
                {"type": "input_image", "image_url": data_url(i), "detail": "auto"}
                for i in request.images_of(message)
            ]
            return [{"role": "user", "content": [{"type": "input_text", "text": message.content}, *images]}]
        kept = message.provider_data.get(self._key, {})
        phase = {"phase": kept["phase"]} if "phase" in kept else {}
        items: list[Json] = []
        if message.content:
            items.append({"role": "assistant", "content": message.content, **phase})
        items += [
            {
                "type": "function_call",
                "call_id": c.id,
                "name": c.name,
                "arguments": to_json(c.arguments).decode(),
            }
            for c in message.tool_calls
        ]
        return with_reasoning(items, kept.get("reasoning", ()))


class ResponsesTurn(Turn):
    def __init__(self, key: str, faults: Faults) -> None:
        super().__init__(key, faults)
        self._items: list[Json] = []
        self._usage: Json = {}
        self._refused = False

    def read(self, event: Json) -> None:
        match event["type"]:
            case "response.output_text.delta":
                self.text.append(event["delta"])
            case "response.refusal.delta":
                self.text.append(event["delta"])
                self._refused = True
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.thoughts.append(event["delta"])
            case "response.function_call_arguments.delta" | "response.output_item.added":
                self.text.append("")
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed":
                self._end(event["response"], "refusal" if self._refused else "stop")
            case "response.incomplete":
                why = (event["response"].get("incomplete_details") or {}).get("reason")
                self._end(event["response"], "refusal" if why == "content_filter" else "length")
            case "response.failed":
                raise self.faults.reported(event["response"].get("error") or "the response failed")
            case "error":
                raise self.faults.reported(event)

    def result(self, reason: FinishReason) -> Finish:
        calls = [
            tool_call(item.get("call_id"), item["name"], item.get("arguments"))
            for item in self._items
            if item["type"] == "function_call"
        ]
        phase = next((item["phase"] for item in reversed(self._items) if item.get("phase")), None)
        kept: Json = {"phase": phase} if phase else {}
        # Without its id, which the server would look for among the responses that it did not store.
        reasoning = [
            [place, {"type": "reasoning", "summary": item["summary"], "encrypted_content": encrypted}]
            for place, item in enumerate(self._items)
            if item["type"] == "reasoning" and (encrypted := item.get("encrypted_content"))
        ]
        if calls and reasoning:
            kept["reasoning"] = reasoning
        usage = read_usage(self._usage, "input_tokens", "output_tokens")
        return Finish(reason, calls, usage, {self.key: kept} if kept else {})

    def _end(self, response: Json, reason: FinishReason) -> None:
        self._usage, self.reason, self.ended = response.get("usage") or {}, reason, True
