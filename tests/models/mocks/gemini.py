from runlane_agents.models.gemini import GeminiClient
from runlane_schemas.messages import Usage
from tests.models.mocks.server import halves, json_response, require, sse

STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED"}


def error_form(status, message, *details):
    return {
        "error": {
            "code": status,
            "message": message,
            "status": STATUSES.get(status, "UNAVAILABLE"),
            "details": details,
        }
    }


def candidate(*parts, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": parts}, **fields}]}


class Gemini:
    client, path, url_suffix = GeminiClient, "/v1/models/{model}:streamGenerateContent", ""
    auth, limit_name, signature = ("x-goog-api-key", "{}"), "maxOutputTokens", "c2lnbmVkIGJ5IHVz"
    overloaded_event = sse(error_form(503, "Overloaded"))

    def error(self, status, message, *details):
        return json_response(status, error_form(status, message, *details))

    def overflow(self):
        return self.error(
            400, "The input token count (1200000) exceeds the maximum number of tokens allowed."
        )

    def no_quota(self):
        return self.error(402, "Your prepayment credits are depleted.")

    def rate_limit(self, seconds):
        retry = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{seconds}s"}
        return self.error(
            429, "You exceeded your current quota, please check your plan and billing details.", retry
        )

    def check(self, body):
        contents, waiting = body["contents"], []
        require(contents[0]["role"] == contents[-1]["role"] == "user", "the user speaks first and last")
        json_mode = "responseMimeType" in body.get("generationConfig", {})
        require(not (json_mode and "tools" in body), "function calling with a JSON mime type is unsupported")
        for content in contents:
            parts = content["parts"]
            require(parts and all(part.get("text") != "" for part in parts), "parts must not be empty")
            results = [part["functionResponse"]["name"] for part in parts if "functionResponse" in part]
            require(results == waiting, "function responses must match the calls of the turn before")
            calls = [part for part in parts if "functionCall" in part]
            waiting = [part["functionCall"]["name"] for part in calls]
            valid = (self.signature, "skip_thought_signature_validator")
            require(not calls or calls[0].get("thoughtSignature") in valid, "missing a thought_signature")

    def stream(self, reply):
        parts = [{"text": half, "thought": True} for half in halves(reply.reasoning)]
        parts += [{"text": half} for half in halves(reply.text)]
        for index, call in enumerate(reply.tool_calls):
            signed = {} if index else {"thoughtSignature": self.signature}
            parts.append({"functionCall": {"name": call.name, "args": call.arguments}, **signed})
        usage = reply.usage or Usage()
        counts = {
            "promptTokenCount": usage.input_tokens,
            "cachedContentTokenCount": usage.cached_tokens,
            "candidatesTokenCount": usage.output_tokens - usage.reasoning_tokens,
            "thoughtsTokenCount": usage.reasoning_tokens,
        }
        reason = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}[reply.finish_reason]
        if any(call.malformed for call in reply.tool_calls):
            parts, reason = [], "MALFORMED_FUNCTION_CALL"
        last = {**candidate({"text": ""}, finishReason=reason), "usageMetadata": counts}
        return [*(sse(candidate(part)) for part in parts), sse(last)]
