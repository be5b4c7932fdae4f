"""From the errors of any provider's client to what the Voter should do about them."""

from __future__ import annotations

import math
from collections.abc import Iterable

from votive import BackendError

_PASSING_STATUSES = {408, 409, 425, 429}
_PASSING_NAMES = ("Connect", "Timeout", "NetworkError", "RemoteProtocolError", "RateLimit")
_LONGEST_MESSAGE = 500


def is_refusal(error: Exception) -> bool:
    """Whether the server turned the request down for what it held."""
    return _status(error) in (400, 422)


def as_backend_error(error: Exception, secrets: Iterable[str]) -> BackendError:
    if isinstance(error, BackendError):
        return error
    message = f"{type(error).__name__}: {error}"
    for secret in secrets:
        message = message.replace(secret, "***")
    status = _status(error)
    if status is None:
        kinds = [kind.__name__ for kind in type(error).__mro__]
        retryable = any(part in kind for kind in kinds for part in _PASSING_NAMES)
    else:
        # An empty account is reported as a rate limit, but waiting does not refill it.
        passing = status in _PASSING_STATUSES or status >= 500
        retryable = passing and getattr(error, "code", None) != "insufficient_quota"
    return BackendError(
        " ".join(message.split())[:_LONGEST_MESSAGE],
        retryable=retryable,
        retry_after=_retry_after(error),
        fatal=status is not None and not retryable,
    )


def _status(error: Exception) -> int | None:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "code"):
            if isinstance(status := getattr(holder, name, None), int) and 400 <= status < 600:
                return status
    return None


def _retry_after(error: Exception) -> float | None:
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    try:
        seconds = float(headers.get("retry-after", ""))
    except ValueError:
        return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None
