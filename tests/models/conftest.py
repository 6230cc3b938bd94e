import os

import pytest

PROVIDER_VARIABLES = ("OPENAI_", "AZURE_OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")


@pytest.fixture(autouse=True)
def no_provider_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(PROVIDER_VARIABLES) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
