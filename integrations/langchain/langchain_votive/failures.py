"""What a chat model's exception means for the vote."""

from __future__ import annotations

import re
from collections.abc import Iterator

from langchain_votive.keys import redacted
from langchain_votive.tuning import Bound
from votive import BackendError

_LONGEST_MESSAGE = 500
# Each provider has exception classes of its own, so they are told apart by name.
_PASSING = re.compile("Timeout|Connect|RateLimit|Overloaded|RemoteProtocol|ReadError")
_LASTING = re.compile("Authentication|PermissionDenied|NotFound|ContextOverflow")


def as_backend_error(error: Exception, bound: Bound) -> BackendError:
    status, kinds = _status(error), _kinds(error)
    fatal = (
        status in (400, 401, 402, 403, 404, 413, 422)
        or bool(_LASTING.search(kinds))
        or "insufficient_quota" in str(error)
    )
    passing = (
        getattr(error, "is_retryable", False)
        or status in (408, 409, 429)
        or status >= 500
        or _PASSING.search(kinds)
    )
    failure = BackendError(
        redacted(f"{type(error).__name__}: {error}", bound)[:_LONGEST_MESSAGE],
        retryable=bool(passing) and not fatal,
        retry_after=_retry_after(error),
        fatal=fatal,
    )
    # A traceback prints the cause, so one that quotes a key is left out.
    if all(redacted(str(link), bound) == str(link) for link in _chain(error)):
        failure.__cause__ = error
    return failure


def is_rejection(error: Exception) -> bool:
    """Whether the server turned the request down for its parameters."""
    return _status(error) in (400, 422) and "ContextOverflow" not in _kinds(error)


def is_from_another_loop(error: Exception) -> bool:
    """Whether an async client failed because its connections belong to an earlier event loop."""
    return any(
        isinstance(link, RuntimeError) and "event loop" in str(link).lower()
        for link in _chain(error)
    )


def _status(error: Exception) -> int:
    match error.args:
        case ({"code": int(code)},):  # an error that a gateway sent with status 200
            return code
    holders = (error, getattr(error, "response", None), error.__cause__)
    codes = (getattr(holder, name, None) for holder in holders for name in ("status_code", "code"))
    return next((code for code in codes if isinstance(code, int) and 400 <= code < 600), 0)


def _kinds(error: Exception) -> str:
    return " ".join(kind.__name__ for kind in type(error).__mro__)


def _retry_after(error: Exception) -> float | None:
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    try:
        return max(0.0, float(headers["retry-after"]))
    except (KeyError, TypeError, ValueError):
        return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
