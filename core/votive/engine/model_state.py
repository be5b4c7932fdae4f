"""Track a question's deadline, token budget and per-model request state."""

from __future__ import annotations

import hashlib
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from votive.backends.base import Backend, Request
from votive.errors import BackendError
from votive.sample import Caveat, Usage

# Over eleven days. A lock cannot wait for a number such as sys.maxsize, which is meant as "never".
_LONGEST_TIMEOUT = 1e6


class Limits:
    """Holds the deadline and the token budget, and knows when the question is cancelled."""

    def __init__(
        self,
        timeout: float | None,
        token_budget: int | None,
        job_ended: threading.Event | None = None,
        max_cost: float | None = None,
    ) -> None:
        self._deadline = time.monotonic() + min(timeout, _LONGEST_TIMEOUT) if timeout else None
        self._abandoned = threading.Event()
        self._job_ended = job_ended or self._abandoned
        self.tokens_left = token_budget
        self.dollars_left = max_cost
        self.reached: str | None = None
        """Either "deadline" or "token_budget", once that has cut a round short."""

    def seconds_left(self) -> float | None:
        return None if self._deadline is None else max(0.0, self._deadline - time.monotonic())

    def cancelled(self) -> bool:
        return self._abandoned.is_set() or self._job_ended.is_set() or self.seconds_left() == 0

    def abandon(self) -> None:
        self._abandoned.set()

    def sleep(self, seconds: float) -> None:
        """Wait, but not past the end of the question."""
        self._abandoned.wait(seconds)


@dataclass(eq=False)
class ModelState:
    """Holds a Request that is open on one backend, with its usage and failures."""

    backend: Backend[Any]
    name: str
    request: Request
    seed: int | None
    retries: int
    variants: Sequence[Request] = ()
    """Requests that the samples take in turn in place of `request`, one sample each."""
    opened: list[Any] = field(default_factory=list)
    closed: bool = False
    position: int = 0
    """How many samples have been ordered."""
    usage: Usage = field(default_factory=Usage)
    cost: float | None = None
    """Dollars spent; None if a request had no known price."""
    warnings: list[Caveat] = field(default_factory=list)
    error: BackendError | None = None
    """The fatal error, or else the latest."""
    failures_in_a_row: int = 0
    down: bool = False
    longest_reply: int = 0

    def open(self) -> None:
        try:
            for request in self.variants or [self.request]:
                self.opened.append(self.backend.open(request))
        except BackendError as error:
            self.error, self.down = error, True

    def close(self) -> None:
        # `opened` stays whole, as a cancelled request may still be about to use it.
        if not self.closed:
            self.closed = True
            for each in self.opened:
                self.backend.close(each)

    @property
    def max_n(self) -> int | None:
        return 1 if self.variants else self.backend.max_n

    def variant_at(self, position: int) -> int | None:
        return position % len(self.variants) if self.variants else None

    def seed_at(self, position: int) -> int | None:
        """Derive a request's seed. It is hashed, as servers give seed + i to the i-th sample."""
        if self.seed is None:
            return None
        digest = hashlib.blake2b(f"{self.seed}:{position}".encode(), key=self._fingerprint)
        return int.from_bytes(digest.digest()[:4]) >> 2

    @cached_property
    def _fingerprint(self) -> bytes:
        parts = (self.name, *(message.content for message in self.request.messages))
        return hashlib.blake2b("\0".join(parts).encode(errors="replace")).digest()

    @cached_property
    def prompt_tokens(self) -> int:
        """Estimate the prompt's length, for a token budget."""
        return sum(rough_tokens(message.content) for message in self.request.messages)


def rough_tokens(text: str) -> int:
    return len(text) // 4 + 1
