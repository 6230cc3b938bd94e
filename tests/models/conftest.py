import gc
import os
from contextlib import AsyncExitStack

import pytest
from aiohttp.test_utils import TestServer

from tests.models.mocks.anthropic import Anthropic
from tests.models.mocks.gemini import Gemini
from tests.models.mocks.openai import Azure, Chat, Responses
from tests.models.mocks.server import KEY, MockServer

PROTOCOLS = {"chat": Chat, "azure": Azure, "responses": Responses, "anthropic": Anthropic, "gemini": Gemini}
PROVIDER_VARIABLES = ("OPENAI_", "AZURE_OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")


@pytest.fixture(autouse=True)
def no_provider_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(PROVIDER_VARIABLES) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
async def cleanup():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def start(cleanup):
    """Starts a protocol's server. Its `client` talks to it, and its `connect` makes further clients."""

    async def start(name):
        server = MockServer(PROTOCOLS[name]())
        server.http = await cleanup.enter_async_context(TestServer(server.app))
        server.url = f"http://127.0.0.1:{server.http.port}{server.protocol.url_suffix}"

        def connect(model="m", **overrides):
            client = server.protocol.client(model, **{"base_url": server.url, "api_key": KEY, **overrides})
            cleanup.push_async_callback(client.close)
            return client

        server.name, server.connect, server.client = name, connect, connect()
        return server

    return start


@pytest.fixture(params=PROTOCOLS)
async def server(request, start):
    return await start(request.param)


@pytest.fixture
def no_garbage_collection():
    """So that a connection closed only by the collector shows as a leak."""
    gc.disable()
    yield
    gc.enable()
