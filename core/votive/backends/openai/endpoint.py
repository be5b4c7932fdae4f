"""A server's address and credentials, and which of them may be stored or sent.

A pickle or a saved file holds no secret. A saved file names a server and the variable with its key,
and may come from anyone. So the pair must be a known provider's, or one that the environment
itself states.
"""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode, urlsplit

from votive.backends.hosts import NAMED_SERVERS, SERVERS, url_variable
from votive.errors import ConfigError, redaction

OPENAI_URL = NAMED_SERVERS["openai"].url
KEY_VARIABLE = "OPENAI_API_KEY"
OTHER_SERVER_KEY = "VOTIVE_PROVIDER_KEY"
"""The variable with the key, if any, for a server that only a saved file names."""
_URL_VARIABLE = "OPENAI_BASE_URL"
_OPTIONAL_KEYS = (KEY_VARIABLE, OTHER_SERVER_KEY, *NAMED_SERVERS["ollama"].key_variables)
_OTHER_PROVIDERS_KEYS = {name for s in SERVERS for name in s.key_variables} - {KEY_VARIABLE}

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
SET_BY_THE_VOTER = ("model", "messages", "n", "temperature", "seed", "stream")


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
    passwords: frozenset[str] = field(default_factory=frozenset)

    @classmethod
    def of_arguments(
        cls, base_url: object, key: object, key_variable: str, headers: object, fields: object
    ) -> Endpoint:
        url = os.environ.get(_URL_VARIABLE, "").strip() if base_url is None else base_url
        parts = split_url(OPENAI_URL if base_url is None and not url else url)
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
        kept = self._public()
        url = f"{self.url}?{urlencode(kept['query'])}".rstrip("?")
        given = {
            "base_url": self.url_was_given and url,
            "api_key_env": self.key_variable != KEY_VARIABLE and self.key_variable,
            "extra_body": kept["fields"],
            "extra_headers": kept["headers"],
        }
        return {name: value for name, value in given.items() if value}

    def __reduce__(self) -> tuple[Any, ...]:
        if self.has_secret_url:
            raise ConfigError(
                f"The address of {self.origin} has a token in its path, so this backend cannot be "
                f"pickled. Give it in {_URL_VARIABLE}, or build the Voter where it is used."
            )
        return _restore, (self._public(),)

    def _public(self) -> dict[str, Any]:
        def public(pairs: Mapping[str, str]) -> dict[str, str]:
            return {k: v for k, v in pairs.items() if not redaction.is_secret(k, v)}

        return {
            "url": redaction.without_path_tokens(self.url),
            "key_variable": self.key_variable,
            "headers": public(self.headers),
            "query": public(self.query),
            "fields": redaction.without_secret_fields(self.fields, set()),
            "url_was_given": self.url_was_given,
            "azure": self.azure,
        }


def _restore(kept: dict[str, Any]) -> Endpoint:
    variable = kept["key_variable"]
    if not kept["url_was_given"] and os.environ.get(_URL_VARIABLE, "").strip():
        return Endpoint.of_arguments(None, None, variable, kept["headers"], kept["fields"])
    return Endpoint(key=_checked_key(os.environ.get(variable)), **kept)


def split_url(url: object) -> SplitResult:
    text = str(url).strip()
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if valid and text.isprintable() and " " not in parts.netloc:
            return parts
    except ValueError:
        pass
    shown = redaction.without_path_tokens(
        redaction.scrub(text.rpartition("@")[2].partition("?")[0])
    )
    raise ConfigError(
        f"base_url (or {_URL_VARIABLE}) must be a URL such as 'http://localhost:8000/v1', "
        f"not {shown!r:.80}."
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


def checked_headers(headers: object) -> dict[str, str]:
    if headers is None:
        return {}
    if not isinstance(headers, Mapping):
        raise ConfigError(f"extra_headers must be a dict, not {type(headers).__name__}.")
    for name, value in headers.items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise ConfigError("A name in extra_headers is not a header's name, such as 'X-Title'.")
        if not (isinstance(value, str) and value.isascii() and value.strip().isprintable()):
            raise ConfigError(f"The header {name} must be a string of one line, in ASCII.")
    return {name: value.strip() for name, value in headers.items()}


def _checked_fields(fields: object) -> dict[str, Any]:
    if fields is None:
        return {}
    if not isinstance(fields, Mapping):
        raise ConfigError(f"extra_body must be a dict, not {type(fields).__name__}.")
    for name in SET_BY_THE_VOTER:
        if name in fields:
            raise ConfigError(
                f"extra_body cannot set {name!r}, which the Voter decides for each request. Give "
                "samples and temperature to the strategy, and seed to the Voter."
            )
    try:
        copied: dict[str, Any] = json.loads(json.dumps(dict(fields), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"extra_body must hold JSON values alone: {error}.") from None
    return copied


_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def with_safe_key(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a file's arguments for OpenAIBackend, or raise if they could give a secret away."""
    variable, url = settings.get("api_key_env", KEY_VARIABLE), settings.get("base_url")
    if any(name.lower() == "host" for name in settings.get("extra_headers") or ()):
        raise _refused("It sets the Host header, which could send a key to another server.")
    default = os.environ.get(_URL_VARIABLE, "").strip() or OPENAI_URL
    server = split_url(default if url is None else url)
    listed = (s.key_variables for s in SERVERS if _origin(urlsplit(s.url)) == _origin(server))
    is_local = variable == KEY_VARIABLE and server.hostname in _THIS_MACHINE
    if is_local or variable in next(listed, ()) or _is_set_for(variable, server):
        return dict(settings)
    if variable not in _OPTIONAL_KEYS:
        raise _refused(
            f"It would send the variable {variable!r:.60} to {server.hostname!r:.80}. If you trust "
            f"that server, set {url_variable(variable)!r:.70} to its URL."
        )
    return {**settings, "api_key_env": OTHER_SERVER_KEY}


def _is_set_for(key_variable: str, server: SplitResult) -> bool:
    """Return whether the environment pairs this key with this server, as X_API_KEY, X_BASE_URL."""
    try:
        named = split_url(os.environ.get(url_variable(key_variable), ""))
    except ConfigError:
        return False
    return _origin(named) == _origin(server)


def _origin(url: SplitResult) -> tuple[object, ...]:
    return url.scheme, url.hostname, url.port


def _refused(problem: str) -> ConfigError:
    return ConfigError(
        f"{problem} You can also build the model yourself, and pass it to Voter.load."
    )
