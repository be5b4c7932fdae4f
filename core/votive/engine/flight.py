"""Take one request through its waits, and report its end to all that track the backend.

Both drivers use it alike: wait for whatever `waits` yields, `start`, call the backend, and `end`.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import closing
from typing import TYPE_CHECKING, Any

from votive.backends.base import Batch, Draw
from votive.engine import retries
from votive.engine.emitter import Emitter, RequestSpan
from votive.engine.limits import Limits
from votive.engine.model_state import Call, Outcome
from votive.engine.pacer import Permit
from votive.engine.semaphore import Semaphore, semaphore_of
from votive.engine.traffic import LASTING_CAUSES, WrapperBackend, unwrapped
from votive.errors import BackendError
from votive.events import RequestSent
from votive.sample import Usage

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

POLL_INTERVAL = 0.1
"""How often a waiting request checks whether it is still wanted, at first."""
_LONGEST_POLL = 1.0
# The end of another request can shorten the pacer's wait, and only the first in the queue asks it.
_PACER_POLL = 0.02
_NOTICEABLE_PAUSE = 3.0
_LONGER_THAN_BACKOFF = 10.0
_ANNOUNCE_INTERVAL = 60.0

Wait = float | Future[None]
"""Seconds to sleep, or a ticket to wait for, but no longer than `Flight.poll_interval`."""


class Flight:
    def __init__(self, call: Call, limits: Limits, emitter: Emitter) -> None:
        self.call, self._limits, self._emitter = call, limits, emitter
        self._backend = unwrapped(call.state.backend)
        self._traffic = call.state.traffic
        self._slots = semaphore_of(self._backend)
        self._slot: Future[None] | None = None
        self._permit: Permit | None = None
        self._stored = False
        self._ended = threading.Lock()
        self.timeout = self._backend.request_timeout if self._backend.remote else None
        self.started: float | None = None
        self.span = RequestSpan()
        self._created = time.monotonic()

    @property
    def poll_interval(self) -> float:
        """Grow with the time waited, or hundreds of queued requests would keep a core busy."""
        return min(max(POLL_INTERVAL, (time.monotonic() - self._created) / 2), _LONGEST_POLL)

    def waits(self, loop: AbstractEventLoop | None = None) -> Generator[Wait, None, None]:
        """Yield what comes before the request. Raise BackendError if that would take too long."""
        call, backend = self.call, self.call.state.backend
        if isinstance(backend, WrapperBackend):
            self._stored = backend.is_stored(call.opened, call.temperature, call.position)
        if self._stored:
            return
        with closing(self._steps(loop)) as steps:
            for wait in steps:
                if not self._wanted():
                    return
                if isinstance(wait, Future):
                    yield wait
                else:
                    self._clock(None)
                    yield min(wait, self.poll_interval)

    def start(self) -> Draw | None:
        """Announce the request and build its Draw, or return None if it is no longer wanted."""
        call, state, limits = self.call, self.call.state, self._limits
        limits.track(self, None)
        if not self._wanted():
            return None
        self._emitter.emit(
            RequestSent,
            model=state.name,
            purpose=state.request.purpose,
            samples=call.n,
            temperature=call.temperature,
            attempt=call.attempt,
        )
        timeout = min(filter(None, (self.timeout, limits.seconds_left())), default=None)
        seed = state.seed_at(call.position)
        draw = Draw(call.n, call.temperature, seed, call.position, timeout, self._cancelled)
        if not self._stored:  # a dashboard would count its tokens twice
            self.span = self._emitter.trace.request(state, draw, call.attempt, limits.price)
        self.started = time.monotonic()
        return draw

    def seconds_left(self) -> float | None:
        """Return the least time that remains until `request_timeout`."""
        if self.timeout is None or self.started is None:
            return self.timeout
        return max(0.0, self.started + self.timeout - time.monotonic())

    def timed_out(self) -> BackendError:
        message = f"It did not reply in time: request_timeout is {self.timeout:g} seconds."
        return BackendError(message, retryable=True, cause="timeout")

    def end(self, outcome: Outcome, thread: Future[Any] | None = None) -> None:
        """Report the outcome and free the slot. `thread` may still be running the request.

        Only the first call counts, so a reply that comes after a timeout changes nothing.
        """
        if not self._ended.acquire(blocking=False):
            return
        self._limits.untrack(self)
        if self._permit is not None:
            self._report(self._permit, outcome)
        if (slot := self._slot) is not None:
            # A user's own function may rely on its `concurrency`, even when nobody waits for it.
            if thread is None or self._traffic.networked or self.timeout is not None:
                self._slots.leave(slot)
            else:
                self._slots.leave_after(slot, thread)
        self.span.end(outcome)

    def _wanted(self) -> bool:
        return not (self._limits.cancelled() or self.call.state.down)

    def _cancelled(self) -> bool:
        return self._limits.cancelled() or (self._ended.locked() and self.seconds_left() == 0)

    def _clock(self, queue: Semaphore | None) -> None:
        """Stop the question's clock: for any wait in a bulk job, else for a queue that moves."""
        free_until: Callable[[], float] | None = queue.last_moved if queue else None
        self._limits.track(self, time.monotonic if self._limits.in_job else free_until)

    def _steps(self, loop: AbstractEventLoop | None) -> Generator[Wait, None, None]:
        if self.call.delay:
            if self.call.delay > _LONGER_THAN_BACKOFF:
                self._announce("retry_after", self.call.delay)
            until = time.monotonic() + self.call.delay
            while (left := until - time.monotonic()) > 0:
                yield left
        while True:
            is_probe = yield from self._outage()
            self._check_pause()
            self._slot = self._slots.enter(loop)
            self._clock(self._slots)
            while not self._slot.done():
                yield self._slot
                if loop is None:
                    self._slots.overtake_if_stuck(self._slot)
            if is_probe or not self._in_outage():
                break
            self._slots.leave(self._slot)
        if self._backend.remote and not (self._traffic.queue.is_idle() and self._try_send() == 0):
            yield from self._pace(loop)

    def _in_outage(self) -> bool:
        paused = self._traffic.health.paused(self._limits.question, time.monotonic())
        return paused and retries.waits_for_outage(self.call.state, self._limits)

    def _outage(self) -> Generator[Wait, None, bool]:
        """Wait until the outage is over, or return True once this request is to test for that."""
        while self._in_outage():
            with self._traffic.lock:
                health, now = self._traffic.health, time.monotonic()
                wait, lasted = health.claim_probe(now), now - health.since
            if not wait:
                return True
            self._announce("outage", lasted)
            yield wait
        return False

    def _pace(self, loop: AbstractEventLoop | None) -> Iterator[Wait]:
        queue = self._traffic.queue
        turn = queue.enter(loop)
        self._clock(None)
        try:
            while not turn.done():
                yield turn
                self._check_pause()
                if loop is None:
                    queue.overtake_if_stuck(turn)
            while wait := self._try_send():
                self._check_pause()
                yield min(wait, _PACER_POLL)
        finally:
            queue.leave(turn)

    def _try_send(self) -> float:
        backend, pacer = self._backend, self._traffic.pacer
        prompt, reply = self.call.state.expected_tokens()
        tokens = prompt + self.call.n * reply
        with self._traffic.lock:
            now = time.monotonic()
            pacer.limit(backend.requests_per_minute, backend.tokens_per_minute, now)
            if not (wait := pacer.wait(tokens, now)):
                self._permit = pacer.send(tokens, now)
        return wait

    def _check_pause(self) -> None:
        if (pause := self._traffic.pacer.paused_until - time.monotonic()) <= 0:
            return
        if not retries.can_wait(pause, self._limits):
            message, unsent = self._traffic.refusal, Usage()
            raise BackendError(message, retryable=True, retry_after=pause, status=429, usage=unsent)
        self._announce("rate_limit", pause)

    def _announce(self, reason: str, seconds: float) -> None:
        traffic, now = self._traffic, time.monotonic()
        with traffic.lock:
            if seconds < _NOTICEABLE_PAUSE or now - traffic.announced < _ANNOUNCE_INTERVAL:
                return
            traffic.announced = now
        self._emitter.paused(self.call.state.name, reason, seconds)

    def _report(self, permit: Permit, outcome: Outcome) -> None:
        traffic, state = self._traffic, self.call.state
        error = outcome if isinstance(outcome, BackendError) else None
        wait = error.retry_after if error else None
        if wait is not None and wait > retries.LONGEST_JOB_WAIT:
            wait = None  # nobody would wait for it, and it may be a mistake
        with traffic.lock:
            now = time.monotonic()
            if isinstance(outcome, Batch):
                traffic.pacer.ended(permit, now, outcome.usage.total_tokens, outcome.rate_limits)
                traffic.health.answered()
            elif error and retries.is_rate_limit(error, state):
                traffic.refusal = str(error)
                traffic.pacer.refused(permit, now, wait, error.rate_limits)
            else:
                traffic.pacer.ended(permit, now, None)
                traffic.health.rejected |= bool(error and error.cause in LASTING_CAUSES)
                if error and error.retryable:
                    reached = error.status is not None
                    traffic.health.failed(self._limits.question, now, reached=reached, wait=wait)
