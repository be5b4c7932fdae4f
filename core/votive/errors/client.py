"""Read rate limits and failures as plain fields, from a response or any client's exception."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

from votive.errors.redaction import scrub

_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_PART = r"(\d{1,12}(?:\.\d{1,12})?) ?(ms|milliseconds?|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?)(?![a-z])"  # noqa: E501
_DURATION = re.compile(f"(?:{_PART}){{1,4}}", re.I)
_WAIT = re.compile(
    rf"(?:(?:try again|retry) (?:in|after) |retry_?delay\W{{1,6}})({_DURATION.pattern})", re.I
)


@dataclass(frozen=True)
class Quota:
    """One limit: `remaining` of `limit` is left, and all of it is back in `reset` seconds."""

    limit: float | None = None
    remaining: float | None = None
    reset: float | None = None


@dataclass(frozen=True)
class RateLimits:
    """The limits on requests and on tokens that a response's headers state."""

    requests: Quota | None = None
    tokens: Quota | None = None

    @classmethod
    def from_headers(cls, headers: Mapping[str, str] | None) -> RateLimits | None:
        """Read the headers in OpenAI's or Anthropic's spelling; return None if there are none."""
        given = {
            name.lower(): str(value)
            for name, value in (headers.items() if isinstance(headers, Mapping) else ())
            if "ratelimit" in name.lower()
        }
        requests, tokens = _quota(given, "requests"), _quota(given, "tokens")
        return cls(requests, tokens) if requests or tokens else None


def _quota(headers: Mapping[str, str], unit: str) -> Quota | None:
    limit, remaining, reset = (
        headers.get(f"x-ratelimit-{part}-{unit}")
        or headers.get(f"anthropic-ratelimit-{unit}-{part}", "")
        for part in ("limit", "remaining", "reset")
    )
    quota = Quota(_number(limit) or None, _number(remaining), _seconds_until(reset))
    return None if quota == Quota() else quota


def retry_after(headers: Mapping[str, str], body: str = "") -> float | None:
    """Return the seconds to wait, from the headers, or else from the text of the error's body."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if (value := _number(headers.get(name, ""))) is not None:
            return value * unit
    from email.utils import mktime_tz, parsedate_tz

    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after")):
            return max(0.0, mktime_tz(date) - time.time())
    found = _WAIT.search(body)
    return _duration(found[1]) if found else None


def _number(text: str) -> float | None:
    try:
        return value if math.isfinite(value := float(text)) and value >= 0 else None
    except ValueError:
        return None


def _duration(text: str) -> float:
    """Add up a duration such as "6m0s", "7.66s" or "20 seconds"."""
    return sum(
        float(count) * _UNITS["ms" if unit.startswith(("ms", "mil")) else unit[0]]
        for count, unit in re.findall(_PART, text.lower())
    )


def _seconds_until(reset: str) -> float | None:
    if _DURATION.fullmatch(reset):
        return _duration(reset)
    if (seconds := _number(reset)) is not None:
        return seconds
    try:
        return max(0.0, datetime.fromisoformat(reset).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


Cause = Literal[
    "bad_key",
    "no_credit",
    "over_token_limit",
    "too_long",
    "unknown_model",
    "not_found",
    "filtered",
    "denied",
    "unavailable",
    "timeout",
]

_LONGEST_READ = 4000
_TRANSIENT = {408, 409, 424, 425, 429, 498, 499, *range(500, 1000)} - {501, 505}

# Each client has exception classes of its own, so they are told apart by name.
_TRANSIENT_CLASS = re.compile(
    "Timeout|Connect|RateLimit|Overloaded|RemoteProtocol|NetworkError|ReadError"
)
_CAUSE_OF_CLASS: dict[str, Cause] = {
    "Authentication": "bad_key",
    "PermissionDenied": "denied",
    "NotFound": "not_found",
    "ContextOverflow": "too_long",
}
# A failure of the Responses API comes with status 200, and its code stands for the real one.
_STATUS_OF_CODE = {
    "rate_limit": 429,
    "server_error|timeout": 500,
    "^invalid_|image|policy|mismatch": 400,
}
# Providers disagree on the status for each of these, so the code counts too, and then the words.
_OVER_TOKEN_LIMIT = r"request too large.{0,200}(tokens per min|\bTPM\b)"
_WORDS_OF_CAUSE: dict[Cause, str] = {
    "bad_key": r"(invalid|incorrect|wrong|missing)[ _-](x-)?api[ _-]?key"
    r"|api[ _]key.{0,12}(not valid|invalid)|valid api key|authentication_error",
    "no_credit": r"insufficient[ _](quota|balance|credit|funds)|credit balance is too low"
    r"|API usage limits|billing_(hard_limit|error)|credit_balance_exhausted"
    r"|(spend|usage)_limit_(exceeded|reached)",
    "too_long": r"context[ _](length|window|size)|request[ _]too[ _]large|max_model_len"
    r"|(prompt|input|messages?) (is |are )?too (long|large)|maximum (model|prompt) length"
    r"|input token count.{0,40}exceeds|reduce the length|`inputs` (tokens|must have less)",
    "unknown_model": r"model_not_found|DeploymentNotFound|models/\S+ is not found"
    r"|(unknown|invalid|no such|not a valid)[ _]model"
    r"|\bmodel\b:?( \S+){0,5} (not found|not exist|decommissioned)",
    "filtered": r"content[ _](filter|policy|management)|moderation|bio_policy|policy_violation",
}
# These may be about the account too, so they count only where no cause is known.
_POLICY = (
    r"usage polic|data_?inspection_?failed|content exists risk|ResponsibleAIPolicy"
    r"|content filter being triggered"
)
_FILTER_CLASSES = {"ContentFilterFinishReasonError", "OpenAIRefusalError"}
_BAD_PARAMETER = re.compile(r"(?i)(unknown|unrecognized|unsupported|invalid)[ _](\w+ )?(param|arg)")


@dataclass(frozen=True)
class ErrorDetails:
    """The facts of a failed request, whatever shape they came in. `message` holds no secret."""

    status: int | None
    message: str
    transient: bool
    """The status or the exception's class says that the fault may pass."""
    code: str = ""
    parameter: str | None = None
    """The request parameter that the server points to."""
    retry_after: float | None = None
    class_names: tuple[str, ...] = ()
    """The names of the exception's class and its bases."""
    rate_limits: RateLimits | None = None
    prompt: str = field(default="", repr=False)
    """The request's text, if known. An error may quote it, and those words are not the server's."""

    @classmethod
    def from_response(cls, response: Any, secrets: Iterable[str]) -> ErrorDetails:
        """Read an HTTP response that holds an error, which some gateways send with status 200."""
        try:
            body = json.loads(response.content)
        except (ValueError, RecursionError):
            body = without_markup(response.text)
        error, status = _innermost(body), response.status_code
        if status < 300:
            status = _status_in(error) or 502
        message, code, parameter = _fields(error)
        return cls(
            status,
            one_line(message, secrets),
            status in _TRANSIENT,
            code,
            parameter,
            retry_after(response.headers, response.text[:_LONGEST_READ]),
            rate_limits=RateLimits.from_headers(response.headers),
        )

    @classmethod
    def from_exception(cls, error: Exception, secrets: Iterable[str]) -> ErrorDetails:
        """Read the exception of any provider's client."""
        response = getattr(error, "response", None)
        # Google's client keeps the body in `details`, and LangChain wraps that client's error.
        bodies = (getattr(each, "details", None) for each in (error, error.__cause__))
        given = getattr(error, "body", None) or next((b for b in bodies if type(b) is dict), None)
        body = _innermost(given or [*error.args[:1]] or "")
        codes = [
            getattr(holder, name, None)
            for holder in (error, response, error.__cause__)
            for name in ("status_code", "code")
        ]
        status = next(filter(None, map(_error_status, codes)), None) or _status_in(body)
        names = tuple(kind.__name__ for kind in type(error).__mro__)
        if status is None and re.search("RateLimit|Throttl", " ".join(names)):
            status = 429
        headers = getattr(response, "headers", None) or {}
        transient = getattr(error, "is_retryable", False) or (
            status in _TRANSIENT if status else _TRANSIENT_CLASS.search(" ".join(names))
        )
        message, code, parameter = _fields(body)
        return cls(
            status,
            one_line(message or str(error), secrets),
            bool(transient),
            code or str(getattr(error, "code", None) or ""),
            parameter,
            retry_after(headers, f"{error} {body}"[:_LONGEST_READ]),
            names,
            RateLimits.from_headers(headers),
        )

    def says(self, pattern: str) -> re.Match[str] | None:
        """Find `pattern` in the code, or else in words of the message that the prompt lacks."""
        found = re.finditer(pattern, self.message, re.I)
        own = (match for match in found if match[0].lower() not in self._quotable)
        return re.search(pattern, self.code, re.I) or next(own, None)

    @cached_property
    def _quotable(self) -> str:
        return " ".join(self.prompt.lower().split())

    @cached_property
    def cause(self) -> Cause | None:
        """The cause, if it is one that neither a retry nor another parameter can fix."""
        if self.status in (401, 402):
            return "bad_key" if self.status == 401 else "no_credit"
        if self.says(_OVER_TOKEN_LIMIT):
            return "over_token_limit"
        if self.status == 413:
            return "too_long"
        ruled_out = {
            "bad_key": self.transient,
            "unknown_model": self.status == 503,
            "filtered": self.transient or self.status in (None, 404),
        }
        possible = [cause for cause in _WORDS_OF_CAUSE if not ruled_out.get(cause)]
        found = [cause for cause in possible if re.search(_WORDS_OF_CAUSE[cause], self.code, re.I)]
        if found := found or [cause for cause in possible if self.says(_WORDS_OF_CAUSE[cause])]:
            return found[0]
        if self.status == 404:
            return "not_found" if self.parameter is None else None
        if self.status == 403:
            return "denied"
        names = " ".join(self.class_names)
        return next((cause for part, cause in _CAUSE_OF_CLASS.items() if part in names), None)

    @property
    def blocked(self) -> Literal["prompt", "reply"] | None:
        """What a content filter blocked, if that is why the request failed."""
        words = f"{self.code} {self.parameter or ''} {self.message}"
        by_policy = self.cause is None and not self.transient and self.says(_POLICY)
        said = (self.cause == "filtered" or by_policy) and not _BAD_PARAMETER.search(words)
        if not (said or _FILTER_CLASSES.intersection(self.class_names)):
            return None
        return "prompt" if re.search(r"prompt|\binput\b", words, re.I) else "reply"

    @property
    def retryable(self) -> bool:
        """True if the same request may succeed later."""
        return self.transient and self.cause is None

    @property
    def fatal(self) -> bool:
        """True if no request for this question can succeed."""
        return self.cause is not None or (self.status is not None and not self.transient)


def is_timeout(status: int | None, class_names: Iterable[str]) -> bool:
    """Tell if a request was taken, and its reply took too long."""
    names = " ".join(class_names)
    return status in (408, 504, 524) or ("Timeout" in names and "Connect" not in names)


def error_chain(error: BaseException) -> list[BaseException]:
    """Return `error` and its causes, outermost first."""
    links = [error]
    while (cause := links[-1].__cause__ or links[-1].__context__) and cause not in links:
        links.append(cause)
    return links


def _error_status(code: object) -> int | None:
    return code if isinstance(code, int) and 400 <= code < 600 else None


def _status_in(error: Mapping[str, Any]) -> int | None:
    if not isinstance(code := error.get("code"), str):
        return _error_status(code)
    return next((s for known, s in _STATUS_OF_CODE.items() if re.search(known, code)), None)


def _fields(error: Mapping[str, Any]) -> tuple[str, str, str | None]:
    """Return the message, the codes and the parameter of an error object."""
    message = next((error[k] for k in ("message", "msg", "detail") if error.get(k)), "")
    parameter = None
    match error:
        case {"param": str(named)} | {"loc": ["body", str(named), *_]}:
            parameter = named
        case {"metadata": {"raw": str(upstream)}}:
            message = f"{message}: {upstream}"
    code = " ".join(str(error[k]) for k in ("code", "type", "status") if error.get(k))
    match error:
        case {"details": {"error_code": str(detail)} | [{"reason": str(detail)}, *_]}:
            code += f" {detail}"
    return str(message), code, parameter or None


def _innermost(body: Any) -> Mapping[str, Any]:
    """Take the error object out of the lists and wrappers that servers put around it."""
    for _ in range(8):
        match body:
            case (
                [inner, *_]
                | {"error": dict(inner) | list(inner)}
                | {"detail": dict(inner) | list(inner)}
                | {"message": dict(inner)}
            ):
                body = inner
            case {"error": str(text)}:
                return {"message": text, **body}
            case object(model_dump=dump):
                body = dump()
    return body if isinstance(body, Mapping) else {"message": body}


def without_markup(page: str) -> str:
    """Return the text of an HTML error page."""
    return re.sub(r"<[a-zA-Z/!][^<>]*>", " ", page[: 25 * _LONGEST_READ])


def one_line(text: str, secrets: Iterable[str]) -> str:
    """Return `text` as one printable line of limited length, without secrets."""
    # Scrubbed before it is cut, so that no key is left in part.
    text = scrub(text, secrets)[:_LONGEST_READ]
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())
