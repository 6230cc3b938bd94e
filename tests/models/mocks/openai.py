import json
import re

from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from runlane_agents.models.openai_chat import AzureOpenAIClient, OpenAIChatClient
from runlane_agents.models.openai_responses import OpenAIResponsesClient
from runlane_schemas.messages import Usage
from tests.models.mocks.server import halves, json_response, require, require_shape, require_strict, sse

DONE = b"data: [DONE]\n\n"


def chunk(delta=None, finish_reason=None, **fields):
    choice = {"index": 0, "delta": delta or {}, "finish_reason": finish_reason}
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return sse({**head, "choices": [choice], **fields})


def usage_form(reply, input_name, output_name):
    usage = reply.usage or Usage()
    return {
        input_name: usage.input_tokens,
        output_name: usage.output_tokens,
        "total_tokens": usage.total_tokens,
        f"{input_name}_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        f"{output_name}_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def check_call(call_id, function):
    require(0 < len(call_id) <= 40, "call id is empty or too long")
    require(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", function["name"]), "name does not match pattern")
    require(isinstance(json.loads(function["arguments"]), dict), "arguments must be a JSON object")


def check_format(output):
    if output.get("strict"):
        require_strict(output["schema"])


class OpenAI:
    auth = ("Authorization", "Bearer {}")
    url_suffix = "/v1"

    def error(self, status, message, code=None, **headers):
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return json_response(status, {"error": {"message": message, "type": kind, "code": code}}, **headers)

    def overflow(self):
        return self.error(400, "Your input exceeds the limit of this model.", "context_length_exceeded")

    def no_quota(self):
        return self.error(429, "You exceeded your current quota.", "insufficient_quota")

    def rate_limit(self, seconds):
        return self.error(429, "Rate limit reached.", "rate_limit_exceeded", Retry_After=str(seconds))


class Chat(OpenAI):
    client, path = OpenAIChatClient, "/v1/chat/completions"
    limit_name, signature = "max_tokens", "Let me think"
    echoed = ("reasoning_content", "reasoning", "extra_content")
    overloaded_event = sse({"error": {"message": "Overloaded", "type": "server_error"}})

    def check(self, body):
        known = [{k: v for k, v in m.items() if k not in self.echoed} for m in body["messages"]]
        for message in known:
            if "tool_calls" in message:
                message["tool_calls"] = [
                    {k: v for k, v in c.items() if k not in self.echoed} for c in message["tool_calls"]
                ]
        require_shape({**body, "messages": known}, CompletionCreateParamsStreaming)
        require(all(m["role"] != "system" for m in known[1:]), "one system message, at the start")
        require(body.get("tools") != [], "tools may not be empty")
        check_format(body.get("response_format", {}).get("json_schema", {}))
        waiting = []
        for message in [*known, {"role": "user"}]:
            if message["role"] == "tool":
                require(message["tool_call_id"] in waiting, "a tool message must answer a call")
                waiting.remove(message["tool_call_id"])
                continue
            require(not waiting and message.get("tool_calls") != [], "unanswered or empty tool_calls")
            waiting = [call["id"] for call in message.get("tool_calls", ())]
            require(len(set(waiting)) == len(waiting), "duplicate tool_call_id")
            for call in message.get("tool_calls", ()):
                check_call(call["id"], call["function"])

    def stream(self, reply):
        events = [chunk({"role": "assistant", "content": ""})]
        events += [chunk({"reasoning_content": half}) for half in halves(reply.reasoning)]
        events += [chunk({"content": half}) for half in halves(reply.text)]
        for index, call in enumerate(reply.tool_calls):
            start = {
                "id": f"functions.{call.name}:{index}",
                "type": "function",
                "function": {"name": call.name},
            }
            rest = [
                {"function": {"arguments": h}} for h in halves(call.malformed or json.dumps(call.arguments))
            ]
            events += [chunk({"tool_calls": [{"index": index, **piece}]}) for piece in (start, *rest)]
        reason = {"stop": "stop", "length": "length", "refusal": "content_filter"}[reply.finish_reason]
        usage = usage_form(reply, "prompt_tokens", "completion_tokens")
        return [*events, chunk({}, reason) + chunk(choices=[], usage=usage) + DONE]


class Azure(Chat):
    client, path, url_suffix = AzureOpenAIClient, "/openai/{route:.+}/chat/completions", ""
    auth, limit_name = ("api-key", "{}"), "max_completion_tokens"

    def check(self, body):
        require("max_tokens" not in body, "unsupported parameter")
        super().check(body)


class Responses(OpenAI):
    client, path = OpenAIResponsesClient, "/v1/responses"
    limit_name, signature = "max_output_tokens", "gAAAA-encrypted"
    overloaded_event = sse({"type": "error", "code": "server_error", "message": "Overloaded"}, named=True)

    def check(self, body):
        items = body["input"]
        require(body["store"] is False and not any("id" in item for item in items), "item not found")
        # The SDK's type wants an id on reasoning; without `store`, the server does not.
        with_ids = [{**item, "id": "rs"} if item.get("type") == "reasoning" else item for item in items]
        require_shape({**body, "input": with_ids}, ResponseCreateParamsStreaming)
        require(items[-1].get("type") != "reasoning", "reasoning without its following item")
        for item in items:
            if item.get("type") == "function_call":
                check_call(item["call_id"], item)
            require(item.get("encrypted_content", self.signature) == self.signature, "cannot be decrypted")
        calls, outputs = (
            [i["call_id"] for i in items if i.get("type") == t]
            for t in ("function_call", "function_call_output")
        )
        require(calls == outputs and len(set(calls)) == len(calls), "calls and outputs do not pair up")
        check_format(body.get("text", {}).get("format", {}))

    def stream(self, reply):
        events = [{"type": "response.created", "response": {"id": "resp", "output": []}}]
        for index, (item, kind, text) in enumerate(self.items(reply)):
            place = {"output_index": index, "item_id": item["id"]}
            events.append(
                {"type": "response.output_item.added", **place, "item": {**item, "encrypted_content": "gA"}}
            )
            events += [{"type": f"response.{kind}.delta", **place, "delta": half} for half in halves(text)]
            events.append({"type": "response.output_item.done", **place, "item": item})
        why = {"length": "max_output_tokens", "refusal": "content_filter"}.get(reply.finish_reason)
        response = {
            "error": None,
            "incomplete_details": why and {"reason": why},
            "usage": usage_form(reply, "input_tokens", "output_tokens"),
        }
        events.append({"type": "response.incomplete" if why else "response.completed", "response": response})
        return [sse(event, named=True) for event in events]

    def items(self, reply):
        if reply.reasoning:
            summary = [{"type": "summary_text", "text": reply.reasoning}]
            item = {
                "type": "reasoning",
                "id": "rs_1",
                "summary": summary,
                "encrypted_content": self.signature,
            }
            yield item, "reasoning_summary_text", reply.reasoning
        if reply.text:
            phase = "commentary" if reply.tool_calls else "final_answer"
            yield (
                {"type": "message", "id": "msg_1", "role": "assistant", "phase": phase},
                "output_text",
                reply.text,
            )
        for index, call in enumerate(reply.tool_calls):
            arguments = call.malformed or json.dumps(call.arguments)
            item = {
                "type": "function_call",
                "id": f"fc_{index}",
                "call_id": f"call_{index}",
                "name": call.name,
            }
            yield {**item, "arguments": arguments}, "function_call_arguments", arguments
