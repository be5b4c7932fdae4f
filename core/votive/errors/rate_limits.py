"""Read what a provider says about its rate limits, in headers or in an error's body."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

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

    try:
        if date := parsedate_tz(headers.get("retry-after")):
            return max(0.0, mktime_tz(date) - time.time())
    except (ValueError, OverflowError):
        pass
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
