"""Hold what all of a backend's requests share, over all threads, event loops and Voters."""

from __future__ import annotations

import os
import threading
from abc import abstractmethod
from typing import Any, TypeVar
from weakref import WeakSet

from votive.backends.base import Backend
from votive.backends.provider import ProviderBackend
from votive.engine.pacing.health import Health
from votive.engine.pacing.pacer import Pacer
from votive.engine.semaphore import Semaphore
from votive.sample import Usage

Opened = TypeVar("Opened")

_ALL: WeakSet[Traffic] = WeakSet()


class Traffic:
    """Use `pacer` and `health` only while holding `lock`."""

    def __init__(self, networked: bool) -> None:
        self.networked = networked
        """True if a request is known to be a call to a server, which holds nothing here."""
        self.refusal = ""
        """The message of the latest 429."""
        self.announced = float("-inf")
        self._too_large: tuple[int, int] | None = None
        self.reset()
        _ALL.add(self)

    def reset(self) -> None:
        # Re-entrant, as the garbage collector may end a dead loop's task at any moment.
        self.lock = threading.RLock()
        self.pacer = Pacer(slow_start=self.networked)
        self.health = Health()
        self.queue = Semaphore(1)
        """Requests wait here in turn for the pacer, so that only the first one polls it."""

    def lower_n(self, prompt_tokens: int, n: int) -> None:
        """Remember that a prompt of this length can be sent with no more than `n` samples."""
        self._too_large = prompt_tokens, min(n, self.most_n(prompt_tokens) or n)

    def most_n(self, prompt_tokens: int) -> int | None:
        length, n = self._too_large or (0, None)
        return n if 2 * prompt_tokens >= length else None

    def __reduce__(self) -> tuple[type[Traffic], tuple[bool]]:
        return Traffic, (self.networked,)


class WrapperBackend(Backend[Opened]):
    """Stands in for `inner`, whose limits, timeout, price and prompt cache apply to it too."""

    def __init__(self, inner: Backend[Any]) -> None:
        self.inner = inner
        self.name, self.remote, self.retries = inner.name, inner.remote, inner.retries
        self.concurrency_per_question = inner.concurrency_per_question
        self.request_timeout, self.provider = inner.request_timeout, inner.provider
        self.cache_min_tokens, self.warm_cache = inner.cache_min_tokens, inner.warm_cache

    @abstractmethod
    def is_stored(self, opened: Opened, temperature: float, position: int) -> bool:
        """Tell if this draw needs no request to `inner`, and so need not wait for its limits."""

    def cost_of(self, usage: Usage) -> float | None:
        return self.inner.cost_of(usage)

    def count_tokens(self, text: str) -> int:
        return self.inner.count_tokens(text)


def unwrapped(backend: Backend[Any]) -> Backend[Any]:
    return unwrapped(backend.inner) if isinstance(backend, WrapperBackend) else backend


def traffic_of(backend: Backend[Any]) -> Traffic:
    # It lives on the backend so that Voters which share one also share its limits.
    backend = unwrapped(backend)
    traffic: Traffic = vars(backend).get("_traffic") or vars(backend).setdefault(
        "_traffic", Traffic(backend.remote and isinstance(backend, ProviderBackend))
    )
    return traffic


def _reset_all() -> None:
    """A forked process has none of the requests that were in flight."""
    for traffic in _ALL:
        traffic.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
