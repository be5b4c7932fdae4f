"""Recognising credentials, and keeping them out of text that others will read."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "[hidden]"
_HIDDEN_IN_LOGS: set[str] = set()

# Local servers take placeholder keys such as "none", and that word in a reply is no leak.
_SHORTEST_REAL_KEY = 16
# Hiding anything shorter wherever it stands would garble the words of an error.
_SHORTEST_SECRET = 8

# The one list of secret names. It must not match `max_tokens`, `eos_token` or `prompt_cache_key`.
_SECRET_NAME = re.compile(
    r"(api|access|auth|subscription)[_-]?key|secret|password|credential|authorization"
    r"|organization$|openai[_-]project"
    r"|(headers|connection_string|auth)$|(?<!cache)(?<!cache[_-])key$"
    r"|(?<![eb]os_)(?<!pad_)(?<!stop_)token$",
    re.I,
)
# Headers and query parameters are seldom settings, so part of a name is enough there.
_SECRET_HEADER_PART = re.compile(
    r"key|token|passw|auth|cookie|session|signature|jwt|^sig$|^code$", re.I
)
_URL_LOGIN = re.compile(r"(?<=://)[^/@\s]+(?=@)")
_TOKEN = re.compile(r"(?:Bearer|Basic) \S+|sk-\S+|(?=.*\d)[\w+=.~-]{24,}")
# A long run of letters and digits, a UUID, or base64. A deployment's name has only short words.
_PATH_TOKEN = re.compile(
    r"^sk-|(?=[A-Za-z]{0,15}\d)[A-Za-z\d]{16}|[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-"
    r"|^(?=.*\d)(?=.*[a-z][A-Z])[\w=-]{24,}$"
)
_KEY_IN_TEXT = re.compile(
    r"\b(?:sk-|gsk_|xai-|hf_|AIza|eyJ)[\w*.-]{8,}[\w*]|(?<=Bearer )[^\s'\"]{16,}"
    r"|\b(?:org[_-]|proj_)[A-Za-z\d]{16,}"
)


def is_secret_name(name: object) -> bool:
    """Return whether a setting of this name may hold a credential."""
    return bool(_SECRET_NAME.search(str(name)))


def without_url_login(text: str) -> str:
    """Remove the user name and password from any URL in `text`."""
    return re.sub(f"{_URL_LOGIN.pattern}@", "", text)


def tokens_in_path(url: str) -> set[str]:
    """Find the parts of a URL's path that look like a credential, as some gateways use."""
    path = url.rpartition("://")[2].partition("?")[0]
    return set(filter(_PATH_TOKEN.search, path.split("/")[1:]))


def without_path_tokens(url: str) -> str:
    return scrub_reply(url, tokens_in_path(url))


def is_secret(name: str, value: str) -> bool:
    """Return whether a header or a query parameter looks like a credential."""
    return is_secret_name(name) or bool(_SECRET_HEADER_PART.search(name) or _TOKEN.fullmatch(value))


def secrets_among(pairs: Iterable[tuple[str, object]]) -> set[str]:
    """Find the credentials in headers or a query, with and without a scheme such as Bearer."""
    found = {value for name, value in pairs if isinstance(value, str) and is_secret(name, value)}
    return found | {value.rpartition(" ")[2] for value in found}


def secrets_in_settings(settings: object) -> set[str]:
    """Find the credentials among a client's settings, however they are nested."""
    return {text for text in _secrets(settings, secret=False) if len(text) >= _SHORTEST_SECRET}


def without_secret_fields(value: Any, found: set[str]) -> Any:
    """Copy a JSON value without its credentials, which are added to `found`."""
    if isinstance(value, list):
        return [without_secret_fields(item, found) for item in value]
    if not isinstance(value, Mapping):
        return value
    texts = {k: v for k, v in value.items() if isinstance(v, str)}
    secret = {k: v for k, v in texts.items() if is_secret_name(k)}
    found.update(secret.values())
    return {k: without_secret_fields(v, found) for k, v in value.items() if k not in secret}


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask `secrets` in an error's text, and anything else that is shaped like a key."""
    for secret in _spellings(secrets):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
        else:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, text)
    return _KEY_IN_TEXT.sub(MASK, text)


def scrub_reply(text: str, secrets: Iterable[str]) -> str:
    """Mask `secrets` in a model's reply. Unlike `scrub`, this changes nothing on a guess."""
    for secret in _spellings(s for s in secrets if len(s) >= _SHORTEST_REAL_KEY):
        text = text.replace(secret, MASK)
    return text


def hide_from_http_logs(secrets: Iterable[str]) -> None:
    """Mask `secrets` in the HTTP libraries' logs, which hold each URL with its query."""
    _HIDDEN_IN_LOGS.update(filter(None, secrets))
    for name in ("httpx", "httpx2") if _HIDDEN_IN_LOGS else ():
        logging.getLogger(name).addFilter(_mask_record)


def _mask_record(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    if (clean := scrub(message, _HIDDEN_IN_LOGS.copy())) != message:
        record.msg, record.args = clean, ()
    return True


def _secrets(value: object, *, secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secrets(item, secret=secret or is_secret_name(name))
    elif hasattr(value, "get_secret_value"):
        yield str(value.get_secret_value())
    elif isinstance(value, str) and secret:
        yield from (value, *value.split())  # a header may read "Bearer KEY"
    elif isinstance(value, str) and (login := _URL_LOGIN.search(value)):
        yield from (login[0], *login[0].split(":"))
    if isinstance(value, str) and value.startswith(("http://", "https://")):
        yield from tokens_in_path(value)


def _spellings(secrets: Iterable[str]) -> list[str]:
    """List each secret as it may be echoed, longest first so that none is hidden only in part."""
    forms = set()
    for secret in filter(None, secrets):
        forms |= {secret, quote(secret, safe=""), quote_plus(secret), json.dumps(secret)[1:-1]}
    return sorted(forms, key=len, reverse=True)
