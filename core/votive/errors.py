"""The errors that votive raises, and the checks that raise the commonest ones."""

from __future__ import annotations

import importlib.util
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from votive.scalars import plain

if TYPE_CHECKING:
    from votive.sample import Usage


class VotiveError(Exception):
    """Something that votive was given or met cannot work. The message says what to do."""


class BackendError(VotiveError):
    """A request to a model failed. A Voter raises it only when no sample at all came back.

    A backend raises it for one request, and says what should follow:

    - `retryable`: the same request may succeed later, after `retry_after` seconds if given.
    - `fatal`: no request for this question can succeed (a bad key, too long a prompt).
    - neither: this request is lost, and the others go on.

    `usage` is what the provider billed in spite of the failure, and `status` the HTTP status.
    """

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        fatal: bool = False,
        usage: Usage | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.fatal = fatal
        self.usage = usage
        self.status = status

    @staticmethod
    def from_client(error: Exception, settings: Mapping[str, object] | None = None) -> BackendError:
        """What an exception of any provider's client means, judged by its status and class.

        Keys are kept out of the message: those that look like one, and those among `settings`,
        such as `vars(client)`.
        """
        from votive.backends.client_errors import classified

        return error if isinstance(error, BackendError) else classified(error, settings or {})


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Refuse `feature` unless the top-level `modules` are installed. Imports none of them."""
    for module in modules:
        try:
            found = importlib.util.find_spec(module) is not None
        except ImportError:
            found = False
        if not found:
            raise VotiveError(
                f"{feature} needs the package {module}, which is not installed. "
                f'Install the extra: pip install "votive[{extra}]"'
            )


def check_count(name: str, value: object, *, least: int = 1, most: int | None = None) -> int:
    """`value` as an int. Refuses one that is not a whole number in range."""
    value = plain(value)
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise VotiveError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and value > most:
        raise VotiveError(f"{name} must be at most {most}, not {value!r}.")
    return value


def check_number(name: str, value: object, *, least: float = 0, most: float = math.inf) -> float:
    """`value` as a Python number. Refuses one that is not a finite number in range."""
    value = plain(value)
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or not math.isfinite(value)
        or not least <= value <= most
    ):
        span = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise VotiveError(f"{name} must be a number {span}, not {value!r}.")
    return value
