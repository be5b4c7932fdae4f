"""Hold what all of a backend's requests share, over all threads, event loops and Voters."""

from __future__ import annotations

import threading
import time
from abc import abstractmethod
from collections import OrderedDict
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from votive.answers.semantic.grouping import JudgeRecord
from votive.backends.base import Backend
from votive.backends.provider import ProviderBackend
from votive.engine.pacer import Pacer
from votive.errors import BackendError
from votive.sample import Usage
from votive.support.threads import after_fork

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Opened = TypeVar("Opened")


class Traffic:
    """Use `pacer` and `health` only while holding `lock`."""

    def __init__(self, networked: bool) -> None:
        self.networked = networked
        """True if a request is known to be a call to a server, which holds nothing here."""
        self.refusal = ""
        """The message of the latest 429."""
        self.announced = float("-inf")
        self.as_judge = JudgeRecord()
        self._too_large: tuple[int, int] | None = None
        self.reset()
        after_fork(self, Traffic.reset)

    def reset(self) -> None:
        # Locks are re-entrant, as the garbage collector may end a dead loop's task at any moment.
        self.lock = threading.RLock()
        self.pacer = Pacer(slow_start=self.networked)
        self.health = Health()
        self.slots = Semaphore(None)
        """Keeps to the backend's `concurrency`."""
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


# An event loop that has run no callback for so many seconds counts as blocked.
_STALLED_AFTER = 2.0


class Semaphore:
    """A first-come semaphore. Its tickets are futures, which a thread or a task can wait for."""

    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        self.moved = 0.0
        """The time at which a slot was last released."""
        self._lock = threading.RLock()
        self._holders: dict[Future[None], AbstractEventLoop | None] = {}
        self._waiting: OrderedDict[Future[None], AbstractEventLoop | None] = OrderedDict()
        self._unanswered: WeakKeyDictionary[AbstractEventLoop, float] = WeakKeyDictionary()

    def enter(self, loop: AbstractEventLoop | None = None) -> Future[None]:
        """Return a future that is done once a slot is free. `leave` must follow."""
        ticket: Future[None] = Future()
        with self._lock:
            self._waiting[ticket] = loop
            self._admit()
        return ticket

    def leave(self, ticket: Future[None]) -> None:
        """Release a slot, or leave the queue."""
        with self._lock:
            if ticket in self._holders:
                del self._holders[ticket]
                self.moved = time.monotonic()
            self._waiting.pop(ticket, None)
            self._admit()

    def is_idle(self) -> bool:
        return not self._holders

    def leave_after(self, ticket: Future[None], thread: Future[Any]) -> None:
        """Leave once `thread` has ended, which for a cancelled task may be later."""
        with self._lock:
            if ticket in self._holders:
                self._holders[ticket] = None
        thread.add_done_callback(lambda _: self.leave(ticket))

    def overtake_if_stuck(self, ticket: Future[None]) -> None:
        """Let one thread in past the limit, if only tasks that cannot run hold the slots.

        A blocking `ask` inside a loop stops that loop's own questions, and would wait for ever.
        """
        with self._lock:
            is_thread = ticket in self._waiting and self._waiting[ticket] is None
            if is_thread and all(map(self._is_stalled, set(self._holders.values()))):
                self._let_in(ticket)

    def _admit(self) -> None:
        while self._waiting and (self.limit is None or len(self._holders) < self.limit):
            self._let_in(next(iter(self._waiting)))

    def _let_in(self, ticket: Future[None]) -> None:
        loop = self._waiting.pop(ticket)
        if ticket.set_running_or_notify_cancel():
            self._holders[ticket] = loop
            ticket.set_result(None)

    def _is_stalled(self, loop: AbstractEventLoop | None) -> bool:
        if loop is None:
            return False
        now = time.monotonic()
        if (called := self._unanswered.get(loop)) is not None:
            return now - called > _STALLED_AFTER
        self._unanswered[loop] = now
        with suppress(RuntimeError):  # a closed loop
            loop.call_soon_threadsafe(self._unanswered.pop, loop, None)
        return False


_FAILURES_IN_AN_OUTAGE = 5
_FIRST_PROBE = 0.25
_LONGEST_PROBE = 5.0
_STALE_AFTER = 30.0
_PATIENCE = 600.0
_SHORT_PATIENCE = 60.0
# Fewer questions may be failing for a reason of their own.
_QUESTIONS_IN_AN_OUTAGE = 3
_QUESTIONS_TO_GIVE_UP = 10
_FAILURES_TO_REST = 3
_FIRST_REST = 5.0
_LONGEST_REST = 60.0
_LASTING_CAUSES = ("bad_key", "no_credit", "unknown_model", "not_found", "denied")


class Health:
    """Tracks a backend's failures, other than rate limits, since its last reply.

    A bulk job waits through an outage. An ensemble goes on without the model: one that dropped out
    of its latest question gets no retries, and after three it is rested. Only one question then
    tries it, at growing intervals, until it answers.
    """

    def __init__(self) -> None:
        self.answers = 0
        self.rejected = False
        """True if, since the last reply, the key or the model's name was rejected."""
        self._clear()
        self.end_rest()

    def end_rest(self) -> None:
        self.dropouts = 0
        self._rest: tuple[float, float, BackendError] | None = None

    def dropped_out(self, error: BackendError, now: float) -> None:
        if error.fatal and error.cause not in _LASTING_CAUSES:  # it concerned only that question
            return
        self.dropouts += 1
        if self.dropouts >= _FAILURES_TO_REST and self._rest is None:
            self._rest = now + _FIRST_REST, _FIRST_REST, error

    def resting(self, now: float) -> BackendError | None:
        """Return the error for which the model is left out, or None if this question may try it."""
        if self._rest is None:
            return None
        until, length, error = self._rest
        if now < until:
            return error
        length = min(2 * length, _LONGEST_REST)
        self._rest = now + length, length, error
        return None

    def _clear(self) -> None:
        self.since = self._last_failure = self._next_probe = 0.0
        self._failures = self._probes = 0
        self._reached = False
        self._questions: set[int] = set()

    @property
    def failing(self) -> bool:
        return self._failures >= _FAILURES_IN_AN_OUTAGE

    def answered(self) -> None:
        self.answers += 1
        self.rejected = False
        if self._failures:
            self._clear()

    def failed(self, error: BackendError, question: int, now: float, wait: float | None) -> None:
        """Note a failure, with the `wait` that the server asked for."""
        self.rejected |= error.cause in _LASTING_CAUSES
        if not error.retryable:
            return
        if now - self._next_probe > _STALE_AFTER and now - self._last_failure > _STALE_AFTER:
            self._clear()
        if not self._failures:
            self.since = now
        self._failures += 1
        self._last_failure = now
        self._reached |= error.status is not None
        if len(self._questions) < _QUESTIONS_TO_GIVE_UP:
            self._questions.add(question)
        if self.failing:
            self._next_probe = max(self._next_probe, now + max(wait or 0, _FIRST_PROBE))

    def may_recover(self, now: float) -> bool:
        """Tell if the failures are recent enough for a bulk job to wait for their end."""
        return self._failures > 0 and now - self.since < self._patience()

    def hopeless(self, now: float) -> bool:
        """Tell if so many questions have failed, for so long, that a bulk job should stop."""
        needed = _QUESTIONS_IN_AN_OUTAGE if self._patience() else _QUESTIONS_TO_GIVE_UP
        return len(self._questions) >= needed and not self.may_recover(now)

    def paused(self, question: int, now: float) -> bool:
        """Tell if a bulk job's question should wait. One that fails alone holds up no other."""
        affected = question in self._questions or len(self._questions) >= _QUESTIONS_IN_AN_OUTAGE
        return self.failing and affected and self.may_recover(now)

    def claim_probe(self, now: float) -> float:
        """Return 0 to the one request that may go now, and to others the seconds to wait."""
        if now < self._next_probe:
            return self._next_probe - now
        self._probes += 1
        self._next_probe = now + min(_FIRST_PROBE * 2 ** min(self._probes, 16), _LONGEST_PROBE)
        return 0.0

    def _patience(self) -> float:
        if self.answers and len(self._questions) >= _QUESTIONS_IN_AN_OUTAGE:
            return _PATIENCE
        # A server that has never responded is more likely a wrong address than an outage.
        return _SHORT_PATIENCE if self.answers or self._reached else 0.0
