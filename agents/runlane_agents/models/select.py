"""From a model's name to its client."""

from importlib import import_module

from runlane_agents.models.base import BaseLLMClient
from runlane_agents.models.settings import setting
from runlane_schemas.errors import UsageError

CLIENTS = {
    "openai-chat": ("openai_chat", "OpenAIChatClient"),
    "openai-responses": ("openai_responses", "OpenAIResponsesClient"),
    "azure": ("openai_chat", "AzureOpenAIClient"),
    "anthropic": ("anthropic", "AnthropicClient"),
    "gemini": ("gemini", "GeminiClient"),
}
EXTRAS = {"anthropic", "gemini"}


def client_for(name: str) -> BaseLLMClient:
    """Build the client for `provider:model` or a bare OpenAI name, without any network call.

    Text before a colon that names no provider is part of the name, as in `llama3:8b`.
    """
    provider, colon, model = name.partition(":")
    if not colon or provider not in (*CLIENTS, "openai"):
        provider, model = "openai", name
    if not model.strip():
        raise UsageError(f"{name!r} names no model; write NAME or PROVIDER:NAME")
    if provider == "openai":
        provider = "openai-chat" if setting("OPENAI_BASE_URL") else "openai-responses"
    module_name, class_name = CLIENTS[provider]
    try:
        module = import_module(f"{__package__}.{module_name}")
    except ImportError as error:
        if provider not in EXTRAS:
            raise
        raise UsageError(f"model {name!r} needs an extra: pip install 'runlane[{provider}]'") from error
    client: BaseLLMClient = getattr(module, class_name)(model)
    return client
