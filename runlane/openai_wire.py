"""How a chat completion ends, as the gateway and the test server both write it."""

from typing import Any

from runlane_schemas.messages import Usage

_FINISH_REASONS = {"length": "length", "refusal": "content_filter"}


def wire_finish_reason(reason: str | None, otherwise: str = "stop") -> str:
    return _FINISH_REASONS.get(reason or "", otherwise)


def wire_usage(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
