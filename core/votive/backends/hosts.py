"""Find which server a client calls, and which provider runs it."""

from __future__ import annotations

from urllib.parse import urlsplit

from votive.backends.replies import nested

# Where the frameworks' models keep their address. Fields come before clients that are built on use.
_URL_PATHS = (
    "root_client.base_url",
    "azure_endpoint",
    "anthropic_api_url",
    "api_base",
    "base_url",
    "endpoint",
    "_client.base_url",
    "_client._api_client._http_options.base_url",
    "_client.meta.endpoint_url",
    "client._client.base_url",
    "client._api_client._http_options.base_url",
    "client.meta.endpoint_url",
)
# The names are those of OpenTelemetry's `gen_ai.provider.name`, where it has one.
_PROVIDERS = {
    "api.openai.com": "openai",
    "azure.com": "azure.ai.openai",
    "azure-api.net": "azure.ai.openai",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "googleapis.com": "gcp.vertex_ai",
    "api.groq.com": "groq",
    "api.deepseek.com": "deepseek",
    "api.mistral.ai": "mistral_ai",
    "api.x.ai": "x_ai",
    "api.perplexity.ai": "perplexity",
    "openrouter.ai": "openrouter",
}


def server_url(model: object) -> str | None:
    """Return the address that a framework's model calls, without any login or query."""
    for path in _URL_PATHS:
        if (url := str(nested(model, *path.split(".")))).startswith(("http://", "https://")):
            parts = urlsplit(url)
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return None


def provider_at(url: str | None) -> str | None:
    """Name the provider at `url`, or return None for any other server."""
    host = f".{urlsplit(url or '').hostname}"
    return next((name for domain, name in _PROVIDERS.items() if host.endswith(f".{domain}")), None)
