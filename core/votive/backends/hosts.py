"""Servers' addresses and credentials: the known providers', and which may be stored or sent.

A pickle or a saved file holds no secret. A saved file names a server and the variable with its key,
and may come from anyone. So the pair must be a known provider's, or one that the environment
itself states.
"""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode, urlsplit

from votive.backends.replies import nested
from votive.errors import ConfigError, VotiveError, redaction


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


OPENAI_URL = NAMED_SERVERS["openai"].url
DEFAULT_TIMEOUT = 600.0
KEY_VARIABLE = "OPENAI_API_KEY"
OTHER_SERVER_KEY = "VOTIVE_PROVIDER_KEY"
"""The variable with the key, if any, for a server that only a saved file names."""
_URL_VARIABLE = "OPENAI_BASE_URL"
_OPTIONAL_KEYS = (KEY_VARIABLE, OTHER_SERVER_KEY, *NAMED_SERVERS["ollama"].key_variables)
_OTHER_PROVIDERS_KEYS = {name for s in SERVERS for name in s.key_variables} - {KEY_VARIABLE}

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_SET_BY_THE_VOTER = ("model", "messages", "n", "temperature", "seed", "stream")


@dataclass(frozen=True, repr=False)
class Endpoint:
    """`url` holds no credentials and no query: those are in `headers` and `query`."""

    url: str
    key: str | None
    key_variable: str
    headers: dict[str, str]
    query: dict[str, str]
    fields: dict[str, Any]
    """The user's additions to every request's body."""
    url_was_given: bool = True
    azure: bool = False
    passwords: frozenset[str] = frozenset()

    @classmethod
    def of_arguments(
        cls, base_url: object, key: object, key_variable: str, headers: object, fields: object
    ) -> Endpoint:
        parts = _split_url(base_url)
        checked = checked_headers(headers)
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        if user or password:
            token = base64.b64encode(f"{user}:{password}".encode()).decode()
            checked = {"Authorization": f"Basic {token}", **checked}
        path = parts.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/responses")
        return cls(
            url=f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}",
            key=_checked_key(key) or _checked_key(os.environ.get(key_variable)),
            key_variable=key_variable,
            headers=checked,
            query=dict(parse_qsl(parts.query)),
            fields=_checked_fields(fields),
            url_was_given=base_url is not None,
            passwords=frozenset({password or user, *redaction.tokens_in_path(path)}),
        )

    @classmethod
    def of_client(cls, client: Any, key_variable: str, headers: object, fields: object) -> Endpoint:
        """Read the address and secrets of a user's SDK client, for messages and for a pickle."""
        import openai

        if not isinstance(client, openai.OpenAI | openai.AsyncOpenAI):
            raise ConfigError(
                "client must come from the openai package, such as OpenAI() or AzureOpenAI(), "
                f"not {type(client).__name__}."
            )
        azure = isinstance(client, openai.AzureOpenAI | openai.AsyncAzureOpenAI)
        if azure and key_variable == KEY_VARIABLE:
            key_variable = "AZURE_OPENAI_API_KEY"
        endpoint = cls.of_arguments(str(client.base_url), None, key_variable, headers, fields)
        query = {k: v for k, v in client.default_query.items() if isinstance(v, str)}
        secrets = redaction.secrets_among(client.default_headers.items())
        return replace(
            endpoint,
            key=client.api_key or None,
            query=endpoint.query | query,
            azure=azure,
            passwords=endpoint.passwords | secrets,
        )

    @property
    def origin(self) -> str:
        """The server, for a message. Some gateways put a token in the path, so that is left out."""
        return "/".join(self.url.split("/")[:3])

    @property
    def is_other_provider(self) -> bool:
        """Whether the SDK's variables, such as OPENAI_ORG_ID, were not meant for this server."""
        return self.key_variable in (OTHER_SERVER_KEY, *_OTHER_PROVIDERS_KEYS)

    @property
    def has_secret_url(self) -> bool:
        """Whether the user gave an address that cannot be stored, for a token in its path."""
        return self.url_was_given and bool(redaction.tokens_in_path(self.url))

    @cached_property
    def secrets(self) -> frozenset[str]:
        found = redaction.secrets_among([*self.headers.items(), *self.query.items()])
        redaction.without_secret_fields(self.fields, found)
        return frozenset({self.key or "", *found, *self.passwords} - {""})

    def check_key(self) -> None:
        """Other servers often need no key, so only a missing key that surely matters is refused."""
        needed = self.url == OPENAI_URL or self.key_variable not in _OPTIONAL_KEYS
        if needed and not self.key:
            variable = redaction.scrub(self.key_variable)  # the key itself, given by mistake
            raise ConfigError(
                f"No API key was found for {self.origin}. Set {variable} or pass "
                "api_key. For a server of your own, give its base_url: that needs no key."
            )

    def arguments(self) -> dict[str, Any]:
        """Return the arguments of OpenAIBackend that name this endpoint, without its secrets."""
        given = {
            "base_url": self.url_was_given and self._public_url,
            "api_key_env": self.key_variable != KEY_VARIABLE and self.key_variable,
            "extra_body": redaction.without_secret_fields(self.fields, set()),
            "extra_headers": _public(self.headers),
        }
        return {name: value for name, value in given.items() if value}

    @property
    def _public_url(self) -> str:
        url, query = redaction.without_path_tokens(self.url), urlencode(_public(self.query))
        return f"{url}?{query}" if query else url

    def __reduce__(self) -> tuple[Any, ...]:
        if self.has_secret_url:
            raise ConfigError(
                f"The address of {self.origin} has a token in its path, so this backend cannot be "
                f"pickled. Give it in {_URL_VARIABLE}, or build the Voter where it is used."
            )
        return _restore, (self._public_url, self.key_variable, self.arguments(), self.azure)


def _restore(url: str | None, variable: str, given: Mapping[str, Any], azure: bool) -> Endpoint:
    if "base_url" not in given and _default_url():
        url = None
    headers, fields = given.get("extra_headers"), given.get("extra_body")
    endpoint = Endpoint.of_arguments(url, None, variable, headers, fields)
    return replace(endpoint, url_was_given="base_url" in given, azure=azure)


def _public(pairs: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in pairs.items() if not redaction.is_secret(name, value)}


def _default_url() -> str:
    return os.environ.get(_URL_VARIABLE, "").strip()


def _split_url(url: object) -> SplitResult:
    """Check a `base_url`. None stands for the environment's, or else OpenAI's."""
    text = (_default_url() or OPENAI_URL) if url is None else str(url).strip()
    with suppress(ValueError):
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if valid and text.isprintable() and " " not in parts.netloc:
            return parts
    shown = redaction.scrub(text.rpartition("@")[2].partition("?")[0])
    raise ConfigError(
        f"base_url (or {_URL_VARIABLE}) must be a URL such as 'http://localhost:8000/v1', "
        f"not {redaction.without_path_tokens(shown)!r:.80}."
    )


def _checked_key(key: object) -> str | None:
    if key is None:
        return None
    if hasattr(key, "get_secret_value"):
        key = key.get_secret_value()
    if not isinstance(key, str):
        raise ConfigError(f"api_key must be a string, not {type(key).__name__}.")
    key = key.lstrip("\ufeff").strip()
    if not (key.isascii() and key.isprintable()):
        raise ConfigError("The API key holds a line break or a non-ASCII character. Copy it again.")
    return key or None


def _as_dict(name: str, given: object) -> dict[Any, Any]:
    if not isinstance(given, Mapping | None):
        raise ConfigError(f"{name} must be a dict, not {type(given).__name__}.")
    return dict(given or {})


def checked_headers(given: object) -> dict[str, str]:
    headers = _as_dict("extra_headers", given)
    for name, value in headers.items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise ConfigError("A name in extra_headers is not a header's name, such as 'X-Title'.")
        if not (isinstance(value, str) and value.isascii() and value.strip().isprintable()):
            raise ConfigError(f"The header {name} must be a string of one line, in ASCII.")
    return {name: value.strip() for name, value in headers.items()}


def check_free(names: Iterable[str], setting: str, error: type[VotiveError]) -> None:
    """Refuse a `setting` that names a field of the request which is not the user's to set."""
    if taken := [name for name in names if name in _SET_BY_THE_VOTER]:
        raise error(
            f"{setting} cannot set {taken[0]!r}, which the Voter decides for each request. Give "
            "samples and temperature to the strategy, and seed to the Voter."
        )


def _checked_fields(given: object) -> dict[str, Any]:
    check_free(fields := _as_dict("extra_body", given), "extra_body", ConfigError)
    try:
        return dict(json.loads(json.dumps(fields, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"extra_body must hold JSON values alone: {error}.") from None


def with_safe_key(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a file's arguments for OpenAIBackend, or raise if they could give a secret away."""
    advice = "You can also build the model yourself, and pass it to Voter.load."
    if any(name.lower() == "host" for name in settings.get("extra_headers") or ()):
        problem = "It sets the Host header, which could send a key to another server."
        raise ConfigError(f"{problem} {advice}")
    variable = settings.get("api_key_env", KEY_VARIABLE)
    server = _split_url(settings.get("base_url"))
    is_local = variable == KEY_VARIABLE and server.hostname in _THIS_MACHINE
    trusted = [known.url for known in SERVERS if variable in known.key_variables]
    trusted.append(os.environ.get(url_variable(variable), ""))
    with suppress(ConfigError):  # the environment names no server for this key
        if is_local or any(_origin(_split_url(url)) == _origin(server) for url in trusted):
            return dict(settings)
    if variable not in _OPTIONAL_KEYS:
        raise ConfigError(
            f"It would send the variable {variable!r:.60} to {server.hostname!r:.80}. If you trust "
            f"that server, set {url_variable(variable)!r:.70} to its URL. {advice}"
        )
    return {**settings, "api_key_env": OTHER_SERVER_KEY}


def _origin(url: SplitResult) -> tuple[object, ...]:
    return url.scheme, url.hostname, url.port
