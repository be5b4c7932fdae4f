"""Track a question's requests to one model."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from votive.backends.base import Backend, Batch, Request
from votive.engine.traffic import LASTING_CAUSES, Traffic, traffic_of
from votive.errors import BackendError
from votive.sample import Caveat, Sample, Usage

_ASSUMED_REPLY_TOKENS = 512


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
    responses: list[tuple[str, Sequence[Sample[Any]]]] = field(default_factory=list)
    """Each response that had an id, with its samples. A cache repeats both."""
    error: BackendError | None = None
    """The fatal error, or else the latest."""
    failures_in_a_row: int = 0
    down: bool = False
    longest_reply: int = 0

    def open(self) -> None:
        if self.down:
            return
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
        if self.variants:
            return 1
        most = self.backend.max_n_for(self.opened[0]) if self.opened else self.backend.max_n
        return min(filter(None, (most, self.traffic.most_n(self.prompt_tokens))), default=None)

    @property
    def width(self) -> int:
        """Return how many requests may be in flight now. A long prompt is first sent alone."""
        backend = self.backend
        if not backend.remote or (not self.usage.requests and self._can_be_cached()):
            return 1
        return backend.concurrency or backend.concurrency_per_question

    def _can_be_cached(self) -> bool:
        least = self.backend.warm_cache and self.backend.cache_min_tokens
        # The estimate is raised by a third, as a needless wait costs less than a missed cache.
        return bool(least) and self.prompt_tokens * 4 / 3 >= (least or 0)

    @cached_property
    def traffic(self) -> Traffic:
        return traffic_of(self.backend)

    def expected_tokens(self) -> tuple[int, int]:
        """Estimate the tokens of the next request's prompt, and of each of its replies."""
        prompt = self.usage.input_tokens // max(self.usage.requests, 1) or self.prompt_tokens
        return prompt, self.longest_reply or self.request.max_tokens or _ASSUMED_REPLY_TOKENS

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
        """Estimate the prompt's length."""
        texts = [message.content for message in self.request.messages]
        texts += [json.dumps(tool, default=str) for tool in self.request.tools]
        return sum(map(rough_tokens, texts))


def rough_tokens(text: str) -> int:
    return len(text) // 4 + 1


@dataclass(frozen=True, eq=False)
class Call:
    """A request to make, after `delay` seconds."""

    state: ModelState
    position: int
    n: int
    temperature: float
    delay: float = 0.0
    attempt: int = 0
    corrections: int = 0
    refusals: int = 0
    """How often it has met a rate limit, which `attempt` leaves out."""
    answers_seen: int | None = None
    """How many requests the backend had answered when this one last failed."""

    @property
    def opened(self) -> Any:
        return self.state.opened[self.state.variant_at(self.position) or 0]

    def checked(self, batch: object) -> Batch:
        """Return `batch`, or raise if the backend has broken its contract."""
        if isinstance(batch, Batch) and all(isinstance(s, Sample) for s in batch.samples):
            return batch
        raise BackendError(
            f"{type(self.state.backend).__name__}.draw must return a Batch of Samples, such as "
            "Batch([Sample(text=...)]).",
            fatal=True,
        )


Outcome = Batch | Exception | None
"""The outcome of a Call. None means that it was never sent, or that nobody waited for its end."""


def spare_resting(states: Sequence[ModelState]) -> None:
    """Spare an ensemble's question the wait for a model that dropped out of its latest ones."""
    if all(state.traffic.health.dropouts for state in states):
        return
    for state in states:
        with state.traffic.lock:
            health = state.traffic.health
            if health.dropouts:
                state.retries = 0
            if error := health.resting(time.monotonic()):
                state.error, state.down = error, True


def note_dropouts(states: Sequence[ModelState]) -> None:
    """Learn from a question that has ended. If no model answered, none is worse than another."""
    some_answered = any(state.usage.requests for state in states)
    for state in states:
        with state.traffic.lock:
            if state.usage.requests or not some_answered:
                state.traffic.health.end_rest()
            elif state.error and _may_last(state.error, state):
                state.traffic.health.dropped_out(state.error, time.monotonic())


def _may_last(error: BackendError, state: ModelState) -> bool:
    """Tell if the next question may meet this failure too. Most fatal errors concern only one."""
    return error.cause in LASTING_CAUSES if error.fatal else error.retryable or state.down
