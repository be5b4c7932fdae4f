"""The errors that votive raises."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from votive.errors.client import Cause, ErrorDetails, RateLimits, error_chain, is_timeout
from votive.errors.redaction import scrub, secrets_in_settings

_LONGEST_MESSAGE = 500


class VotiveError(Exception):
    """The base class of votive's errors. The message names the cause and what to do next."""


class InputError(VotiveError):
    """A prompt, an image, a label or other data that was passed in cannot be used."""


class ConfigError(VotiveError):
    """A setting of a Voter, backend, strategy, answer type or command is invalid."""


class FileError(VotiveError):
    """A file cannot be read or written, or does not hold what it should."""


class MissingExtraError(VotiveError, ImportError):
    """An optional dependency is not installed. The message gives the install command."""


class BatchError(VotiveError):
    """Some questions of `ask_many` failed. `results` holds each one's Result or exception."""

    def __init__(self, message: str, results: Iterable[Any] = ()) -> None:
        super().__init__(message)
        self.results = list(results)


class BackendError(VotiveError):
    """A request to a model failed. A Voter raises it only when no sample at all came back.

    A backend raises it for one request, and says what should follow:

    - `retryable`: the same request may succeed later, after `retry_after` seconds if given.
    - `fatal`: no request for this question can succeed (a bad key, too long a prompt).
    - neither: this request is lost, and the others go on.

    `usage` is the Usage that was billed in spite of the failure, and `status` the HTTP status.
    A retryable error with status 429 is a rate limit: it slows the backend down, and uses up no
    retries. `rate_limits` holds what the response's headers said. Some values of `cause` have an
    effect. "bad_key", "no_credit" and "unknown_model" stop a bulk job, as does "unavailable", which
    the Voter sets when it gives up on an outage. "over_token_limit" (the request alone exceeds the
    tokens allowed per minute) makes the Voter ask for fewer samples at a time. A sample that is
    lost to a "timeout" counts as unreadable, and the budgets are charged an estimate for it.
    """

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        fatal: bool = False,
        usage: Any = None,
        status: int | None = None,
        cause: Cause | None = None,
        rate_limits: RateLimits | None = None,
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.fatal = fatal
        self.usage = usage
        self.status = status
        self.cause = cause
        self.rate_limits = rate_limits

    def classified(self, details: ErrorDetails) -> BackendError:
        """Take the fields that say what should follow from `details`, and return this error."""
        timed_out = is_timeout(details.status, details.class_names)
        self.cause = details.cause or ("timeout" if timed_out else None)
        self.status, self.retryable, self.fatal = details.status, details.retryable, details.fatal
        self.retry_after, self.rate_limits = details.retry_after, details.rate_limits
        return self

    @staticmethod
    def from_client(error: Exception, settings: Mapping[str, object] | None = None) -> BackendError:
        """Convert the exception of any provider's client, by its status, class and message.

        Keys are kept out of the message: those that look like one, and those among `settings`,
        such as `vars(client)`.
        """
        if isinstance(error, BackendError):
            return error
        secrets = secrets_in_settings(settings)
        details = ErrorDetails.from_exception(error, secrets)
        return wrap_exception(error, secrets).classified(details)


def wrap_exception(error: Exception, secrets: Collection[str] = ()) -> BackendError:
    """Return a BackendError that quotes `error` without any key, and loses just one request."""
    message = scrub(f"{type(error).__name__}: {error}", secrets)
    cause: Cause | None = "timeout" if is_timeout(None, [type(error).__name__]) else None
    failure = BackendError(" ".join(message.split())[:_LONGEST_MESSAGE], cause=cause)
    # A traceback prints the cause, so one that quotes a key is left out.
    if all(scrub(str(link), secrets) == str(link) for link in error_chain(error)):
        failure.__cause__ = error
    return failure
