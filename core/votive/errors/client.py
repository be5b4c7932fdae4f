"""What the exception of somebody else's API client means for a vote."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Mapping

from votive.errors import BackendError
from votive.errors.redaction import scrub, secrets_in_settings

_LONGEST_MESSAGE = 500
# Each client has exception classes of its own, so they are told apart by name.
_PASSING = re.compile("Timeout|Connect|RateLimit|Overloaded|RemoteProtocol|NetworkError|ReadError")
_LASTING = re.compile("Authentication|PermissionDenied|NotFound|ContextOverflow")


def classified(error: Exception, settings: Mapping[str, object]) -> BackendError:
    status = _status(error)
    kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
    # An empty account is reported as a rate limit, but waiting does not refill it.
    unpaid = "insufficient_quota" in f"{getattr(error, 'code', '')} {error}"
    lasting = unpaid or bool(_LASTING.search(kinds))
    passing = getattr(error, "is_retryable", False) or (
        is_transient(status) if status else _PASSING.search(kinds)
    )
    failure = quoted(error, settings)
    failure.status = status
    failure.retryable = bool(passing) and not lasting
    failure.fatal = lasting or (status is not None and not passing)
    headers = getattr(getattr(error, "response", None), "headers", None)
    failure.retry_after = retry_after(headers or {})
    return failure


def quoted(error: Exception, settings: Mapping[str, object] | None = None) -> BackendError:
    """A BackendError that tells of `error`, without any key."""
    secrets = secrets_in_settings(settings)
    message = scrub(f"{type(error).__name__}: {error}", secrets)
    failure = BackendError(" ".join(message.split())[:_LONGEST_MESSAGE])
    # A traceback prints the cause, so one that quotes a key is left out.
    if all(scrub(str(link), secrets) == str(link) for link in chain(error)):
        failure.__cause__ = error
    return failure


def is_transient(status: int) -> bool:
    return status in (408, 409, 424, 425, 429, 498, 499) or (
        status >= 500 and status not in (501, 505)
    )


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response's headers ask to wait, in any of the three spellings."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            if math.isfinite(seconds := float(headers.get(name, "")) * unit) and seconds >= 0:
                return seconds
        except ValueError:
            continue
    from email.utils import mktime_tz, parsedate_tz

    try:
        date = parsedate_tz(headers.get("retry-after"))
        return None if date is None else max(0.0, mktime_tz(date) - time.time())
    except (ValueError, OverflowError):
        return None


def chain(error: BaseException) -> list[BaseException]:
    """`error` and its causes, outermost first."""
    links = [error]
    while (cause := links[-1].__cause__ or links[-1].__context__) and cause not in links:
        links.append(cause)
    return links


def _status(error: Exception) -> int | None:
    match error.args:
        case ({"code": int(code)},) if 400 <= code < 600:  # a gateway's error, sent with a 200
            return code
    holders = (error, getattr(error, "response", None), error.__cause__)
    codes = (getattr(holder, name, None) for holder in holders for name in ("status_code", "code"))
    return next((code for code in codes if isinstance(code, int) and 400 <= code < 600), None)
