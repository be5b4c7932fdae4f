"""Recognising credentials, and keeping them out of text that others will read."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "[hidden]"

# Local servers take placeholder keys such as "none", and that word in a reply is no leak.
_SHORTEST_REAL_KEY = 16
# Hiding anything shorter wherever it stands would garble the words of an error.
_SHORTEST_SECRET = 8

# Few headers are anything else, so their pattern is wide. Settings have `max_tokens` and the like.
_SECRET_HEADER = re.compile(
    r"key|token|secret|passw|auth|cookie|credential|session|signature|jwt|^sig$|^code$", re.I
)
_SECRET_SETTING = re.compile(
    r"(api|access|auth|subscription)[_-]?(key|token$)|secret|password|credential|authorization"
    r"|(headers|connection_string)$"
    r"|(^|[_-])((?<!cache_)key|auth|(?<![eb]os_)(?<!pad_)(?<!stop_)token)$",
    re.I,
)
_URL_LOGIN = re.compile(r"(?<=://)[^/@\s]+(?=@)")
_TOKEN = re.compile(r"(?:Bearer|Basic) \S+|sk-\S+|(?=.*\d)[\w+=.~-]{24,}")
_KEY_IN_TEXT = re.compile(
    r"\b(?:sk-|gsk_|xai-|hf_|AIza|eyJ)[\w*.-]{8,}[\w*]|(?<=Bearer )[^\s'\"]{16,}"
)


def is_secret(name: str, value: str) -> bool:
    """Whether a header or a query parameter looks like a credential."""
    return bool(_SECRET_HEADER.search(name) or _TOKEN.fullmatch(value))


def secrets_among(pairs: Iterable[tuple[str, object]]) -> set[str]:
    """The credentials in headers or query parameters, with and without a scheme such as Bearer."""
    found = {value for name, value in pairs if isinstance(value, str) and is_secret(name, value)}
    return found | {value.rpartition(" ")[2] for value in found}


def secrets_in_settings(settings: object) -> set[str]:
    """The credentials among the settings of somebody else's client, however they are nested."""
    return {text for text in _secrets(settings, secret=False) if len(text) >= _SHORTEST_SECRET}


def without_secret_fields(value: Any, found: set[str]) -> Any:
    """A copy of a JSON value without its credentials, which are added to `found`."""
    if isinstance(value, list):
        return [without_secret_fields(item, found) for item in value]
    if not isinstance(value, Mapping):
        return value
    texts = {k: v for k, v in value.items() if isinstance(v, str)}
    secret = {k: v for k, v in texts.items() if _SECRET_SETTING.search(str(k))}
    found.update(secret.values())
    return {k: without_secret_fields(v, found) for k, v in value.items() if k not in secret}


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """An error's text without `secrets`, or anything else that is shaped like a key."""
    for secret in _spellings(secrets):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
        else:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, text)
    return _KEY_IN_TEXT.sub(MASK, text)


def scrub_reply(text: str, secrets: Iterable[str]) -> str:
    """A model's reply without `secrets`. Unlike `scrub`, this changes nothing on a guess."""
    for secret in _spellings(s for s in secrets if len(s) >= _SHORTEST_REAL_KEY):
        text = text.replace(secret, MASK)
    return text


def hide_from_http_logs(secrets: Iterable[str]) -> None:
    """The HTTP libraries log each request's whole URL, with any key in its query."""
    if new := frozenset(secrets) - _LOG_FILTER.secrets:
        _LOG_FILTER.secrets |= new
        for name in ("httpx", "httpx2"):
            logging.getLogger(name).addFilter(_LOG_FILTER)


def _secrets(value: object, *, secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secrets(item, secret=secret or bool(_SECRET_SETTING.search(str(name))))
    elif hasattr(value, "get_secret_value"):
        yield str(value.get_secret_value())
    elif isinstance(value, str) and secret:
        yield from (value, *value.split())  # a header may read "Bearer KEY"
    elif isinstance(value, str) and (login := _URL_LOGIN.search(value)):
        yield from (login[0], *login[0].split(":"))


def _spellings(secrets: Iterable[str]) -> list[str]:
    """Each secret as it may be echoed, longest first so that none is hidden only in part."""
    forms = {
        form
        for s in secrets
        if s
        for form in (s, quote(s, safe=""), quote_plus(s), json.dumps(s)[1:-1])
    }
    return sorted(forms, key=len, reverse=True)


class _LogFilter(logging.Filter):
    secrets: frozenset[str] = frozenset()

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if (clean := scrub(message, self.secrets)) != message:
            record.msg, record.args = clean, ()
        return True


_LOG_FILTER = _LogFilter()
