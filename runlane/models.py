"""What it takes to choose a model's options, or to write a provider."""

from typing import TYPE_CHECKING

from runlane.lazy import loader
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

if TYPE_CHECKING:
    from runlane_agents.models.anthropic import AnthropicClient as AnthropicClient
    from runlane_agents.models.gemini import GeminiClient as GeminiClient
    from runlane_agents.models.openai_chat import AzureOpenAIClient as AzureOpenAIClient
    from runlane_agents.models.openai_chat import OpenAIChatClient as OpenAIChatClient
    from runlane_agents.models.openai_responses import OpenAIResponsesClient as OpenAIResponsesClient
else:
    _CLIENTS = {
        "runlane_agents.models.anthropic": "AnthropicClient",
        "runlane_agents.models.gemini": "GeminiClient",
        "runlane_agents.models.openai_chat": "AzureOpenAIClient OpenAIChatClient",
        "runlane_agents.models.openai_responses": "OpenAIResponsesClient",
    }
    __getattr__ = loader(__name__, _CLIENTS)  # each brings its SDK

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
