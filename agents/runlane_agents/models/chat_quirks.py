"""Ways in which chat completions servers differ."""

from runlane_agents.models.calls import Json
from runlane_agents.models.quirks import Quirk


def use_max_completion_tokens(body: Json) -> bool:
    if limit := body.pop("max_tokens", None):
        body["max_completion_tokens"] = limit
    return bool(limit)


def _add_blank_reasoning(body: Json) -> bool:
    """DeepSeek wants reasoning on every tool turn, even one that another model wrote."""
    lacking = [m for m in body["messages"] if "tool_calls" in m and "reasoning_content" not in m]
    for message in lacking:
        message["reasoning_content"] = ""
    return bool(lacking)


CHAT_QUIRKS = (
    Quirk(rb"use\W+max_completion_tokens", use_max_completion_tokens),
    Quirk(rb"reasoning_content.*must be passed back|missing\W+reasoning_content", _add_blank_reasoning),
    Quirk(rb"invalid (json.)?schema", lambda body: body.pop("response_format", None), lasting=False),
    Quirk(rb"response.format|json_schema", lambda body: body.pop("response_format", None)),
    Quirk(rb"stream_options", lambda body: body.pop("stream_options", None)),
)
