"""Names and settings. Clients for hosted addresses are built here, never called."""

import subprocess
import sys

import pytest

from runlane_agents.models.select import client_for
from runlane_schemas.errors import UsageError
from tests.models.helpers import answer
from tests.models.mocks.server import KEY

SETTINGS = {
    "chat": ("", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    "responses": ("openai-responses:", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    "azure": ("azure:", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY"),
    "anthropic": ("anthropic:", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    "gemini": ("gemini:", "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"),
}


@pytest.mark.parametrize(
    ("name", "base_url", "kind", "model"),
    [
        ("gpt", "", "OpenAIResponsesClient", "gpt"),
        ("openai:ft:gpt:shop", "", "OpenAIResponsesClient", "ft:gpt:shop"),
        ("openai-chat:gpt", "", "OpenAIChatClient", "gpt"),
        ("llama3:8b", "http://127.0.0.1/v1", "OpenAIChatClient", "llama3:8b"),
        ("openai:gemini:7b", "http://127.0.0.1/v1", "OpenAIChatClient", "gemini:7b"),
        ("gemini", "http://127.0.0.1/v1", "OpenAIChatClient", "gemini"),
    ],
)
def test_a_name_picks_a_client(monkeypatch, name, base_url, kind, model):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", base_url)
    client = client_for(name)
    assert (type(client).__name__, client.model) == (kind, model)


async def test_settings_come_from_the_environment(server, monkeypatch, cleanup):
    prefix, url_variable, key_variable = SETTINGS[server.name]
    monkeypatch.setenv(url_variable, server.url + "/")
    monkeypatch.setenv(key_variable, KEY + "\n")
    client = client_for(f"{prefix}m")
    cleanup.push_async_callback(client.close)
    assert (await answer(client)).text == "Fine"


@pytest.mark.parametrize("provider", SETTINGS)
def test_a_missing_or_mistaken_setting_is_named(provider, monkeypatch):
    prefix, url_variable, key_variable = SETTINGS[provider]
    with pytest.raises(UsageError, match=url_variable if provider == "azure" else key_variable):
        client_for(f"{prefix}m")
    monkeypatch.setenv(url_variable, "localhost:8000/v1")
    with pytest.raises(UsageError, match=f"{url_variable} must be a URL"):
        client_for(f"{prefix}m")


@pytest.mark.parametrize("name", ["", "anthropic:"])
def test_a_name_must_name_a_model(name):
    with pytest.raises(UsageError, match="names no model"):
        client_for(name)


@pytest.mark.parametrize(("extra", "package"), [("anthropic", "anthropic"), ("gemini", "google.genai")])
def test_a_missing_extra_is_named(monkeypatch, extra, package):
    monkeypatch.delitem(sys.modules, f"runlane_agents.models.{extra}")
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UsageError, match=rf"runlane\[{extra}\]"):
        client_for(f"{extra}:m")


def test_no_sdk_is_loaded_until_it_is_needed():
    code = "import sys, runlane_agents.models.select; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"openai", "anthropic", "google.genai"} & set(loaded)


async def test_a_compatible_server_needs_no_key_and_gets_the_sdks_headers(start, monkeypatch):
    server = await start("chat")
    server.protocol.auth = ("OpenAI-Project", "{}")
    monkeypatch.setenv("OPENAI_PROJECT_ID", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: shop")
    await answer(server.connect(api_key=None, base_url=f"{server.url}?tenant=7"))
    request = server.requests[-1]
    assert "Authorization" not in request.headers
    assert (request.headers["X-Team"], request.path_qs) == ("shop", "/v1/chat/completions?tenant=7")


async def test_azure_routes_by_api_version_and_takes_an_entra_token(start, monkeypatch):
    server = await start("azure")
    await answer(server.client)
    monkeypatch.setenv("OPENAI_API_VERSION", "2024-10-21")
    monkeypatch.setenv("AZURE_OPENAI_AD_TOKEN", KEY)
    server.protocol.auth = ("Authorization", "Bearer {}")
    await answer(server.connect("shop-gpt", api_key=None))
    assert [request.path_qs for request in server.requests] == [
        "/openai/v1/chat/completions",
        "/openai/deployments/shop-gpt/chat/completions?api-version=2024-10-21",
    ]
