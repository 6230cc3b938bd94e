"""What the OpenAI protocols share.

The `openai` SDK works out the address and the headers. Requests go straight to aiohttp, because the SDK's
machinery for each request costs several times what the request itself does.
"""

from base64 import b64encode
from urllib.parse import quote

import httpx2
from openai import AsyncAzureOpenAI, AsyncOpenAI
from yarl import URL

from runlane_agents.models.base import Image, ToolSchema
from runlane_agents.models.calls import Json
from runlane_agents.models.endpoint import Endpoint
from runlane_agents.models.faults import Faults
from runlane_agents.models.schemas import strict_schema
from runlane_agents.models.settings import required, setting, url_setting
from runlane_schemas.errors import UsageError
from runlane_schemas.messages import Usage

OPENAI_URL = "https://api.openai.com/v1"


def openai_endpoint(model: str, path: str, base_url: str | None, api_key: str | None) -> Endpoint:
    base_url, api_key = url_setting("OPENAI_BASE_URL", base_url), setting("OPENAI_API_KEY", api_key)
    if not (base_url or api_key):
        raise UsageError(f"model {model!r} needs OPENAI_API_KEY, or OPENAI_BASE_URL for a compatible server")
    # The SDK insists on a key, though a local server needs none; the placeholder is not sent.
    sdk = AsyncOpenAI(
        base_url=base_url or OPENAI_URL, api_key=api_key or "unused", http_client=_no_transport()
    )
    url = URL(base_url or OPENAI_URL)
    auth = sdk.auth_headers if api_key and not url.user else {}
    return _endpoint(model, sdk, (url / path).with_query(url.query), auth, api_key)


def azure_endpoint(deployment: str, endpoint: str | None, api_key: str | None) -> Endpoint:
    """The deployment's own URL when OPENAI_API_VERSION is set, else Azure's versionless v1 API."""
    model = f"azure:{deployment}"
    root = required(model, "AZURE_OPENAI_ENDPOINT", url_setting("AZURE_OPENAI_ENDPOINT", endpoint))
    token = None if api_key else setting("AZURE_OPENAI_AD_TOKEN")
    key = None if token else required(model, "AZURE_OPENAI_API_KEY", api_key)
    version = setting("OPENAI_API_VERSION")
    sdk = AsyncAzureOpenAI(
        azure_endpoint=root,
        azure_deployment=quote(deployment, safe="") if version else None,
        api_version=version or "v1",
        api_key=key,
        azure_ad_token=token,
        http_client=_no_transport(),
    )
    base = URL(str(sdk.base_url))
    url = (base / "chat/completions") % {"api-version": version} if version else base / "v1/chat/completions"
    auth = {"api-key": key} if key else {"Authorization": f"Bearer {token}"}
    return _endpoint(model, sdk, url, auth, key or token)


def _no_transport() -> httpx2.AsyncClient:
    """Spares the SDK loading certificates for a connection pool that it will never use."""
    return httpx2.AsyncClient(transport=httpx2.AsyncBaseTransport())


def _endpoint(model: str, sdk: AsyncOpenAI, url: URL, auth: dict[str, str], secret: str | None) -> Endpoint:
    # The SDK's telemetry headers describe machinery that is not in use.
    headers = {
        name: value
        for name, value in sdk.default_headers.items()
        if isinstance(value, str) and not name.startswith("X-Stainless-")
    }
    return Endpoint(url, {**auth, **headers}, Faults(model, [secret, url.password]))


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{b64encode(image.data).decode()}"


def function(tool: ToolSchema) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def output_format(schema: Json) -> Json:
    strict = strict_schema(schema)
    return {"name": "output", "schema": strict or schema, "strict": strict is not None}


def read_usage(usage: Json, input_name: str, output_name: str) -> Usage:
    return Usage(
        input_tokens=usage.get(input_name) or 0,
        output_tokens=usage.get(output_name) or 0,
        cached_tokens=(usage.get(f"{input_name}_details") or {}).get("cached_tokens") or 0,
        reasoning_tokens=(usage.get(f"{output_name}_details") or {}).get("reasoning_tokens") or 0,
    )
