"""What it takes to choose a model's options, or to write a provider."""

from runlane_agents.models.base import (
    BaseLLMClient,
    ContextOverflow,
    Delta,
    Finish,
    ModelError,
    ModelOptions,
    ModelRequest,
    ModelUnavailable,
    QuotaExceeded,
    RateLimited,
    Thought,
)
from runlane_agents.models.select import client_for
from runlane_schemas.messages import ToolCall, Usage

__all__ = [
    "BaseLLMClient",
    "ContextOverflow",
    "Delta",
    "Finish",
    "ModelError",
    "ModelOptions",
    "ModelRequest",
    "ModelUnavailable",
    "QuotaExceeded",
    "RateLimited",
    "Thought",
    "ToolCall",
    "Usage",
    "client_for",
]
