"""The providers' addresses and key variables, and which provider a client calls."""

from __future__ import annotations

import os
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from votive.backends.replies import nested


class Server(NamedTuple):
    """A provider's OpenAI-compatible address, and the variables that may hold its key."""

    url: str
    key_variables: tuple[str, ...]
    provider: str | None = None
    """Its name in traces: OpenTelemetry's `gen_ai.provider.name`, where that has one."""
    prefix: str | None = None
    """What stands before a model's name in a string such as "groq:NAME"."""


_GEMINI_URL = "https://generativelanguage.googleapis.com/v1beta/openai"
SERVERS = (
    Server("https://api.openai.com/v1", ("OPENAI_API_KEY",), "openai", "openai"),
    Server("https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY",), "anthropic", "anthropic"),
    Server(_GEMINI_URL, ("GEMINI_API_KEY", "GOOGLE_API_KEY"), "gcp.gemini", "gemini"),
    Server("https://api.groq.com/openai/v1", ("GROQ_API_KEY",), "groq", "groq"),
    Server("https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), "openrouter", "openrouter"),
    Server("http://localhost:11434/v1", ("OLLAMA_API_KEY",), prefix="ollama"),
    Server("https://api.cerebras.ai/v1", ("CEREBRAS_API_KEY",)),
    Server("https://api.deepseek.com/v1", ("DEEPSEEK_API_KEY",), "deepseek"),
    Server("https://api.fireworks.ai/inference/v1", ("FIREWORKS_API_KEY",)),
    Server("https://api.mistral.ai/v1", ("MISTRAL_API_KEY",), "mistral_ai"),
    Server("https://api.perplexity.ai", ("PERPLEXITY_API_KEY",), "perplexity"),
    Server("https://api.together.xyz/v1", ("TOGETHER_API_KEY",)),
    Server("https://api.x.ai/v1", ("XAI_API_KEY",), "x_ai"),
    Server("https://router.huggingface.co/v1", ("HF_TOKEN",)),
)
NAMED_SERVERS = {server.prefix: server for server in SERVERS if server.prefix}

_KEY_SUFFIX = re.compile(r"_(API_KEY|KEY|TOKEN)$")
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
_PROVIDERS = {urlsplit(server.url).netloc: server.provider for server in SERVERS} | {
    "azure.com": "azure.ai.openai",
    "azure-api.net": "azure.ai.openai",
    "googleapis.com": "gcp.vertex_ai",
}


def url_variable(key_variable: str) -> str:
    """Name the variable that gives a key's server: X_BASE_URL for X_API_KEY."""
    return f"{_KEY_SUFFIX.sub('', key_variable)}_BASE_URL"


def connection_settings(server: Server) -> dict[str, str]:
    """Return a provider's `base_url` and `api_key_env`. The environment may move its address."""
    variable = next(filter(os.environ.get, server.key_variables), server.key_variables[0])
    url = os.environ.get(url_variable(server.key_variables[0]), "").strip().rstrip("/")
    # The providers' own clients read the same variable, and add the API's path themselves.
    if url and not url.endswith(("/v1", path := urlsplit(server.url).path)):
        url += path
    return {"base_url": url or server.url, "api_key_env": variable}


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
