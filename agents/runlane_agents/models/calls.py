"""Tool calls, read from what a model wrote."""

from secrets import token_hex
from typing import Any

from pydantic_core import from_json, to_json

from runlane_schemas.messages import ToolCall

Json = dict[str, Any]


def tool_call(
    call_id: str | None, name: str, arguments: object, provider_data: Json | None = None
) -> ToolCall:
    """Build a call from arguments given as JSON text or as a value. A missing id is made up."""
    call = ToolCall(id=call_id or f"call_{token_hex(12)}", name=name, provider_data=provider_data or {})
    text = arguments if isinstance(arguments, str) else to_json(arguments).decode()
    try:
        parsed = from_json(text.strip() or "null", allow_inf_nan=False)
    except ValueError:
        parsed = text
    if isinstance(parsed, dict):
        call.arguments = parsed
    elif parsed is not None:
        call.malformed = text
    return call
