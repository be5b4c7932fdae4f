"""Take one request through its waits, report its end, and decide whether it is sent again.

Both drivers use it alike: wait for whatever `waits` yields, `start`, call the backend, and `end`.

Someone is waiting for a single question, so it fails soon. A bulk job would rather finish late
than lose questions, so it waits through outages and long rate limits.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

from votive.backends.base import Batch, Draw
from votive.engine.emitter import RequestSpan
from votive.engine.pacer import Permit
from votive.engine.state import ModelState, VoteState
from votive.engine.traffic import WrapperBackend, traffic_of, unwrapped
from votive.errors import BackendError
from votive.events import RequestSent
from votive.sample import Sample, Usage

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
_LONGEST_WAIT, _LONGEST_JOB_WAIT = 120.0, 3600.0
_LONGEST_JOB_REFUSALS = 600.0
_MOST_REFUSALS = 12
_LEAST_JOB_RETRIES = 5
_WAITS_TO_GIVE_UP = 5

Wait = float | Future[None]
"""Seconds to sleep, or a ticket to wait for, but no longer than `Flight.poll_interval`."""
Outcome = Batch | Exception | None
"""The outcome of a Call. None means that it was never sent, or that nobody waited for its end."""


class Call(NamedTuple):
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


class Flight:
    """One try of a Call."""

    def __init__(self, call: Call, vote: VoteState) -> None:
        self.call, self.state, self.vote = call, call.state, vote
        self.variant = call.position % len(call.state.opened)
        self.opened = call.state.opened[self.variant]
        self._backend = unwrapped(call.state.backend)
        self._traffic = call.state.traffic
        self._slots = self._traffic.slots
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

    def is_stored(self) -> bool:
        """Tell if a recording holds the reply, so that no request goes out."""
        call, backend = self.call, self.state.backend
        if isinstance(backend, WrapperBackend):
            self._stored = backend.is_stored(self.opened, call.temperature, call.position)
        return self._stored

    def waits(self, loop: AbstractEventLoop | None = None) -> Generator[Wait, None, None]:
        """Yield what comes before the request. Raise BackendError if that would take too long."""
        if self.is_stored():
            return
        with closing(self._steps(loop)) as steps:
            for wait in steps:
                if not self._wanted():
                    return
                if isinstance(wait, Future):
                    yield wait
                else:
                    self._clock(in_queue=False)
                    yield min(wait, self.poll_interval)

    def start(self) -> Draw | None:
        """Announce the request and build its Draw, or return None if it is no longer wanted."""
        call, state, vote = self.call, self.state, self.vote
        vote.track(self, None)
        if not self._wanted():
            return None
        purpose = state.request.purpose
        vote.emitter.emit(RequestSent, state.name, purpose, call.n, call.temperature, call.attempt)
        timeout = min(filter(None, (self.timeout, vote.seconds_left())), default=None)
        seed = state.seed_at(call.position)
        draw = Draw(call.n, call.temperature, seed, call.position, timeout, self._cancelled)
        if not self._stored:  # a dashboard would count its tokens twice
            self.span = vote.emitter.request(state.backend, state.request, draw, call.attempt)
        self.started = time.monotonic()
        return draw

    def checked(self, batch: object) -> Batch:
        """Return `batch`, or raise if the backend has broken its contract."""
        if isinstance(batch, Batch) and all(isinstance(s, Sample) for s in batch.samples):
            return batch
        raise BackendError(
            f"{type(self.state.backend).__name__}.draw must return a Batch of Samples, such as "
            "Batch([Sample(text=...)]).",
            fatal=True,
        )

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
        self.vote.track(self, None, ended=True)
        if self._permit is not None:
            self._report(self._permit, outcome)
        if (slot := self._slot) is not None:
            # A user's own function may rely on its `concurrency`, even when nobody waits for it.
            if thread is None or self._traffic.networked or self.timeout is not None:
                self._slots.leave(slot)
            else:
                self._slots.leave_after(slot, thread)
        self.span.end(outcome, lambda usage: self.vote.config.price(self.state.backend, usage))

    def retry(self, error: BackendError, delay: float) -> Call | None:
        """Return the call to make after a retryable error, if any. This may take the model down."""
        call, state, is_refusal = self.call, self.state, self._is_rate_limit(error)
        if error.cause == "timeout" and call.n == 1 and state.usage.requests:
            # The model does answer, so this reply was long. Asking again would favour short ones.
            return None
        if not self._can_wait(error.retry_after or 0) or (is_refusal and self._refused_long(error)):
            self._give_up(error)  # or the next round would ignore the server's refusal
        elif is_refusal:
            return call._replace(delay=0.0, refusals=call.refusals + 1)
        elif self._waits_for_outage():
            return self._retry_in_job(error, delay)
        elif call.attempt < state.retries and self._can_wait(delay):
            return call._replace(delay=delay, attempt=call.attempt + 1)
        return None

    def _retry_in_job(self, error: BackendError, delay: float) -> Call | None:
        call, retries, health = self.call, self.state.retries, self._traffic.health
        with self._traffic.lock:
            now, answers = time.monotonic(), health.answers
            if paused := health.paused(self.vote.emitter.vote_id, now):
                delay = 0.0
            if paused and call.answers_seen == answers:
                return call._replace(delay=delay)
            # Of thousands of requests to a flaky server, a few fail `retries` times by chance.
            most = max(2 * retries, _LEAST_JOB_RETRIES) if health.may_recover(now) else retries
            if call.attempt < most:
                return call._replace(delay=delay, attempt=call.attempt + 1, answers_seen=answers)
            if health.hopeless(now):
                self._give_up(error)
        return None

    def _refused_long(self, error: BackendError) -> bool:
        pacer, now = self._traffic.pacer, time.monotonic()
        seconds = now - max(pacer.refusing_since or now, self.vote.started)
        if self.vote.in_job:
            return seconds > _LONGEST_JOB_REFUSALS and pacer.waits_in_a_row >= _WAITS_TO_GIVE_UP
        stated = error.retry_after is not None
        return seconds > _LONGEST_WAIT or (stated and self.call.refusals >= _MOST_REFUSALS)

    def _give_up(self, error: BackendError) -> None:
        self.state.down = True
        if self.vote.in_job:
            error.cause = "unavailable"

    def _is_rate_limit(self, error: BackendError) -> bool:
        return error.retryable and error.status == 429 and self.state.backend.remote

    def _can_wait(self, seconds: float) -> bool:
        if self.vote.in_job:
            return seconds <= _LONGEST_JOB_WAIT
        left = self.vote.seconds_left()
        return seconds <= _LONGEST_WAIT and (not left or seconds < left)

    def _waits_for_outage(self) -> bool:
        """Tell if it would wait through an outage. An ensemble goes on without the model."""
        backend, models = self.state.backend, self.vote.config.models
        if not (self.vote.in_job and backend.remote and backend.retries):
            return False
        others = (traffic_of(model).health for model in models if model is not backend)
        return self.state.model is None or all(each.failing or each.rejected for each in others)

    def _wanted(self) -> bool:
        return not (self.vote.cancelled() or self.state.down)

    def _cancelled(self) -> bool:
        return self.vote.cancelled() or (self._ended.locked() and self.seconds_left() == 0)

    def _clock(self, *, in_queue: bool) -> None:
        """Stop the question's clock: for any wait in a bulk job, else for a queue that moves."""
        free_until = (lambda: self._slots.moved) if in_queue else None
        self.vote.track(self, time.monotonic if self.vote.in_job else free_until)

    def _steps(self, loop: AbstractEventLoop | None) -> Generator[Wait, None, None]:
        if self.call.delay:
            if self.call.delay > _LONGER_THAN_BACKOFF:
                self._announce("retry_after", self.call.delay)
            until = time.monotonic() + self.call.delay
            while (left := until - time.monotonic()) > 0:
                yield left
        self._slots.limit = self._backend.concurrency
        while True:
            is_probe = yield from self._outage()
            self._check_pause()
            self._slot = self._slots.enter(loop)
            self._clock(in_queue=True)
            while not self._slot.done():
                yield self._slot
                self._slots.overtake_if_stuck(self._slot)
            if is_probe or not self._in_outage():
                break
            self._slots.leave(self._slot)
        if self._backend.remote and not (self._traffic.queue.is_idle() and self._try_send() == 0):
            yield from self._pace(loop)

    def _in_outage(self) -> bool:
        paused = self._traffic.health.paused(self.vote.emitter.vote_id, time.monotonic())
        return paused and self._waits_for_outage()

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
        self._clock(in_queue=False)
        try:
            while not turn.done():
                yield turn
                self._check_pause()
                queue.overtake_if_stuck(turn)
            while wait := self._try_send():
                self._check_pause()
                yield min(wait, _PACER_POLL)
        finally:
            queue.leave(turn)

    def _try_send(self) -> float:
        backend, pacer = self._backend, self._traffic.pacer
        prompt, reply = self.state.expected_tokens()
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
        if not self._can_wait(pause):
            message, unsent = self._traffic.refusal, Usage()
            raise BackendError(message, retryable=True, retry_after=pause, status=429, usage=unsent)
        self._announce("rate_limit", pause)

    def _announce(self, reason: str, seconds: float) -> None:
        traffic, now = self._traffic, time.monotonic()
        with traffic.lock:
            if seconds < _NOTICEABLE_PAUSE or now - traffic.announced < _ANNOUNCE_INTERVAL:
                return
            traffic.announced = now
        self.vote.emitter.paused(self.state.name, reason, seconds)

    def _report(self, permit: Permit, outcome: Outcome) -> None:
        traffic = self._traffic
        error = outcome if isinstance(outcome, BackendError) else None
        wait = error.retry_after if error else None
        if wait is not None and wait > _LONGEST_JOB_WAIT:
            wait = None  # nobody would wait for it, and it may be a mistake
        with traffic.lock:
            now = time.monotonic()
            if isinstance(outcome, Batch):
                traffic.pacer.ended(permit, now, outcome.usage.total_tokens, outcome.rate_limits)
                traffic.health.answered()
            elif error and self._is_rate_limit(error):
                traffic.refusal = str(error)
                traffic.pacer.refused(permit, now, wait, error.rate_limits)
            else:
                traffic.pacer.ended(permit, now, None)
                if error:
                    traffic.health.failed(error, self.vote.emitter.vote_id, now, wait)
