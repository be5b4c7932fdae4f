"""Track a question's deadline and its budgets of tokens and dollars."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from votive.backends.base import Backend
from votive.errors import ConfigError
from votive.sample import Usage

Pricing = Callable[[Backend[Any], Usage], float | None]
# Validating it would build pydantic's schema, which slows the import of Voter.
TYPICAL_REQUEST = Usage.model_construct(requests=1, input_tokens=1000, output_tokens=300)

# Over eleven days. A lock cannot wait for a number such as sys.maxsize, which is meant as "never".
_LONGEST_TIMEOUT = 1e6

_numbers = itertools.count()


class Limits:
    """Holds the deadline and the budgets, and knows when the question is cancelled.

    `job_ended` is given for the questions of a bulk job. `price` gives the dollars of a request.
    """

    def __init__(
        self,
        timeout: float | None,
        token_budget: int | None,
        job_ended: threading.Event | None = None,
        max_cost: float | None = None,
        models: Sequence[Backend[Any]] = (),
        price: Pricing = lambda backend, usage: backend.cost_of(usage),
    ) -> None:
        self.question = next(_numbers)
        self.started = self._changed = time.monotonic()
        self._deadline = self.started + min(timeout, _LONGEST_TIMEOUT) if timeout else None
        self._expired = False
        self._requests: dict[object, Callable[[], float] | None] = {}
        self._lock = threading.RLock()
        self._abandoned = threading.Event()
        self._job_ended = job_ended or self._abandoned
        self.in_job = job_ended is not None
        self.models, self.price = models, price
        self.tokens_left = token_budget
        self.dollars_left = max_cost
        self.reached: str | None = None
        """One of "deadline", "token_budget" and "max_cost", once that has cut a round short."""

    def seconds_left(self) -> float | None:
        if self._deadline is None:
            return None
        with self._lock:
            left = self._deadline + self._free_seconds() - time.monotonic()
            self._expired |= left <= 0
            return 0.0 if self._expired else left

    def track(self, request: object, free_until: Callable[[], float] | None) -> None:
        """Note what a request is doing. Time is not counted while all have a `free_until`.

        That gives the time up to which the wait is free, so that a queue that is stuck counts.
        """
        if self._deadline is not None:
            with self._lock:
                self._extend()
                self._requests[request] = free_until

    def untrack(self, request: object) -> None:
        if self._deadline is not None:
            with self._lock:
                self._extend()
                self._requests.pop(request, None)

    def cancelled(self) -> bool:
        return self._abandoned.is_set() or self._job_ended.is_set() or self.seconds_left() == 0

    def abandon(self) -> None:
        self._abandoned.set()

    def sleep(self, seconds: float) -> None:
        """Wait, but not past the end of the question."""
        self._abandoned.wait(seconds)

    def _extend(self) -> None:
        self._deadline = (self._deadline or 0) + self._free_seconds()
        self._changed = time.monotonic()

    def _free_seconds(self) -> float:
        ends = (until() if until else 0.0 for until in list(self._requests.values()))
        return max(0.0, min(ends, default=0.0) - self._changed)


def check_priced(backend: Backend[Any], price: Pricing) -> None:
    if price(backend, TYPICAL_REQUEST) is None:
        raise ConfigError(
            f"max_cost needs the price of {backend.name}, which is not known. Give its backend "
            "price=Price(input, output), in dollars per million tokens, or use token_budget."
        )
