import json
import re

from anthropic.types.message_create_params import MessageCreateParamsStreaming

from runlane_agents.models.anthropic import AnthropicClient
from runlane_schemas.messages import Usage
from tests.models.mocks.server import halves, json_response, require, require_shape, require_strict, sse

ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}


def error_form(kind, message):
    return {"type": "error", "error": {"type": kind, "message": message}}


class Anthropic:
    client, path, url_suffix = AnthropicClient, "/v1/messages", ""
    auth, limit_name, signature = ("Authorization", "Bearer {}"), "max_tokens", "EqQB-signed"
    overloaded_event = sse(error_form("overloaded_error", "Overloaded"), named=True)

    def error(self, status, message, **headers):
        return json_response(status, error_form(ERROR_TYPES.get(status, "api_error"), message), **headers)

    def overflow(self):
        return self.error(400, "prompt is too long: 210000 tokens > 200000 maximum")

    def no_quota(self):
        return self.error(400, "Your credit balance is too low to access the Anthropic API.")

    def rate_limit(self, seconds):
        return self.error(429, "This request would exceed your rate limit.", Retry_After=str(seconds))

    def check(self, body):
        # Older models take sampling options, which the SDK's type no longer lists.
        require_shape(
            {k: v for k, v in body.items() if k not in ("temperature", "top_p")}, MessageCreateParamsStreaming
        )
        messages, used, waiting = body["messages"], [], []
        require(messages[0]["role"] == messages[-1]["role"] == "user", "the user speaks first and last")
        require_strict(body.get("output_config", {}).get("format", {}))
        for message in messages:
            blocks = message["content"]
            require(blocks, "content may not be empty")
            results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            require(results == waiting, "every tool_use needs its tool_result in the next message")
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            used += waiting
            for place, block in enumerate(blocks):
                self.check_block(block, place)
        require(len(set(used)) == len(used), "tool_use ids must be unique")

    def check_block(self, block, place):
        if block["type"] == "text":
            require(block["text"].strip(), "text blocks must hold non-whitespace text")
        elif block["type"] == "tool_use":
            require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), "id does not match pattern")
        elif block["type"] == "thinking":
            require((place, block["signature"]) == (0, self.signature), "thinking blocks cannot be modified")
        elif block.get("is_error"):
            require(block["content"], "content cannot be empty if is_error is true")

    def stream(self, reply):
        usage = reply.usage or Usage()
        written = min(1, usage.input_tokens)
        start = {
            "input_tokens": usage.input_tokens - usage.cached_tokens - written,
            "cache_read_input_tokens": usage.cached_tokens,
            "cache_creation_input_tokens": written,
            "output_tokens": min(1, usage.output_tokens),
        }
        message = {
            "id": "msg",
            "type": "message",
            "role": "assistant",
            "model": "m",
            "content": [],
            "usage": start,
        }
        events = [{"type": "message_start", "message": message}, {"type": "ping"}]
        for index, (block, deltas) in enumerate(self.blocks(reply)):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        reasons = {
            "stop": "tool_use" if reply.tool_calls else "end_turn",
            "length": "max_tokens",
            "refusal": "refusal",
        }
        end = {
            "input_tokens": None,
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
        }
        last = {"type": "message_delta", "delta": {"stop_reason": reasons[reply.finish_reason]}, "usage": end}
        return [
            *(sse(event, named=True) for event in events),
            sse(last, named=True) + sse({"type": "message_stop"}, named=True),
        ]

    def blocks(self, reply):
        if reply.reasoning:
            deltas = [{"type": "thinking_delta", "thinking": half} for half in halves(reply.reasoning)]
            deltas.append({"type": "signature_delta", "signature": self.signature})
            yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
        if reply.text:
            yield (
                {"type": "text", "text": ""},
                [{"type": "text_delta", "text": h} for h in halves(reply.text)],
            )
        for index, call in enumerate(reply.tool_calls):
            pieces = (
                halves(call.malformed or json.dumps(call.arguments))
                if call.arguments or call.malformed
                else [""]
            )
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            yield {"type": "tool_use", "id": f"toolu_{index}", "name": call.name, "input": {}}, deltas
