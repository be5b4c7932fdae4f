"""Turn one round's orders into requests, without doing I/O.

A driver calls `take` for the requests that may start, makes them, and reports each to `settle`,
until none is in flight. Here a round is split by what a backend can give at once, missing
samples are asked for again, failures are retried, and the limits are kept. Every sample has a fixed
position, so the order of arrival changes nothing.
"""

from __future__ import annotations

import random
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from votive.backends.base import Batch
from votive.engine.flight import POLL_INTERVAL, Call, Flight, Outcome
from votive.engine.state import ModelState, Reserve, VoteState
from votive.errors import BackendError, VotiveError, wrap_exception
from votive.events import RequestFailed, RetryScheduled
from votive.sample import TIMED_OUT, Sample, Usage

_FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 8.0
_LOCAL_GRACE = 1.0
_MOST_CORRECTIONS = 24
_FAILURES_TO_DROP_OUT = 3

_jitter = random.Random()


class Dispatch:
    def __init__(self, vote: VoteState, orders: Iterable[tuple[ModelState, int, float]]) -> None:
        self.vote = vote
        self._in_flight: dict[Flight, Reserve] = {}
        self._budget_reached = "token_budget"
        self._busy: Counter[ModelState | None] = Counter()
        self._pending: dict[ModelState, deque[Call]] = {}
        self._arrived: dict[ModelState, dict[int, Sample[Any]]] = {}
        self._timed_out: list[Call] = []
        self._interrupted: list[Call] = []
        for state, n, temperature in orders:
            call = Call(state, state.position, n, temperature)
            self._pending.setdefault(state, deque()).append(call)
            self._arrived[state] = {}
            state.position += n

    def carry(self, other: Dispatch) -> None:
        """Make the requests of `other` beside these. Its own `finish` still gives its samples."""
        self._pending |= other._pending
        self._arrived |= other._arrived

    def take(self, *, at_once: bool = False) -> list[Flight]:
        """Return the requests that may start now. A batch takes them all, however many."""
        if self.vote.cancelled():
            return []
        flights = []
        for state, pending in self._pending.items():
            while pending and not state.down and (at_once or self._busy[state.lane] < state.width):
                call = pending[0]
                most = min(call.n, state.max_n or call.n)
                reserve = self.vote.affordable(state, most, self._in_flight.values())
                self._budget_reached = reserve.limit or self._budget_reached
                if (n := reserve.n) == 0:
                    break
                pending.popleft()
                if n < call.n:
                    pending.appendleft(call._replace(position=call.position + n, n=call.n - n))
                    call = call._replace(n=n)
                self._busy[state.lane] += 1
                flights.append(Flight(call, self.vote))
                self._in_flight[flights[-1]] = reserve
        return flights

    def seconds_to_wait(self) -> float | None:
        """Return how long a driver may wait before it checks `vote.cancelled` again."""
        left = self.vote.seconds_left()
        # The clock may be stopped with next to no time left.
        wait = max(left, POLL_INTERVAL / 10) if left else left
        return min(wait or 1.0, 1.0) if self.vote.in_job and wait != 0 else wait

    def settle(self, flight: Flight, outcome: Outcome) -> None:
        reserve = self._in_flight.pop(flight)
        self._busy[flight.state.lane] -= 1
        if isinstance(outcome, Batch):
            self._receive(flight, outcome)
        elif isinstance(outcome, BackendError):
            if outcome.cause == "timeout":
                self.vote.forfeit(reserve)
            self._fail(flight, outcome)
        elif isinstance(outcome, VotiveError):
            raise outcome
        elif outcome is None:
            self._pending[flight.state].append(flight.call)
        else:
            self._fail(flight, wrap_exception(outcome))

    def grace(self) -> float:
        """Return the extra seconds that a local model gets to hand in its unfinished replies."""
        return _LOCAL_GRACE if self._busy[None] else 0.0

    def finish(self) -> dict[ModelState, list[Sample[Any]]]:
        """End the round, and return each model's samples in the order of request."""
        unsent = any(calls and not state.down for state, calls in self._pending.items())
        if self._in_flight or unsent:
            self.vote.reached = "deadline" if self.vote.cancelled() else self._budget_reached
        for state, arrived in self._arrived.items():
            most = 1 if state.traffic.health.dropouts else _FAILURES_TO_DROP_OUT
            if not arrived and state.failures_in_a_row >= most:
                state.down = True
        self._count_timeouts()
        return {state: [got[p] for p in sorted(got)] for state, got in self._arrived.items()}

    def _count_timeouts(self) -> None:
        """Put an unreadable sample in the place of each that took too long.

        Long replies are the ones that time out, so leaving them out would hand the vote to the
        short ones. That cannot happen if no reply came at all, or none of this round by the
        deadline.
        """
        running = [flight.call for flight in self._in_flight if flight.started is not None]
        late = [call for call in (*running, *self._interrupted) if self._arrived[call.state]]
        for call in (*late, *(call for call in self._timed_out if call.state.usage.requests)):
            lost: Sample[Any] = Sample(
                text="", temperature=call.temperature, cut_off=True, finish_reason=TIMED_OUT
            )
            positions = range(call.position, call.position + call.n)
            self._arrived[call.state].update(dict.fromkeys(positions, lost))

    def _receive(self, flight: Flight, batch: Batch) -> None:
        call, state, samples = flight.call, flight.state, batch.samples[: flight.call.n]
        if state.variants:
            # A replayed sample keeps the variant that it was drawn with.
            own = {"variant": flight.variant}
            samples = [s.model_copy(update=own) if s.variant is None else s for s in samples]
        self.vote.spend(state, batch.usage, samples)
        state.warnings.extend(batch.warnings)
        self._arrived[state].update(enumerate(samples, call.position))
        if batch.response_id:
            state.responses.append((batch.response_id, samples))
        if samples:
            state.failures_in_a_row = 0
        elif call.corrections >= _MOST_CORRECTIONS:
            self._fail(flight, BackendError("Its replies held no samples.", fatal=True))
            return
        if missing := call.n - len(samples):
            position = call.position + len(samples)
            corrections = 0 if samples else call.corrections + 1
            rest = Call(state, position, missing, call.temperature, 0.0, call.attempt, corrections)
            self._pending[state].appendleft(rest)

    def _fail(self, flight: Flight, error: BackendError) -> None:
        call, state, emit = flight.call, flight.state, self.vote.emitter.emit
        self.vote.spend(state, usage := error.usage or Usage(failed_requests=1))
        if usage != Usage():  # else it was held back, and never sent
            facts = error.status, error.retryable, error.fatal
            emit(RequestFailed, state.name, call.attempt, *facts)
        if self.vote.cancelled():
            self._pending[state].append(call)
            self._interrupted.append(call)
            return
        if error.cause == "over_token_limit" and call.n > 1:
            state.traffic.lower_n(state.prompt_tokens, call.n // 2)
            self._pending[state].appendleft(call)
            return
        state.failures_in_a_row += 1
        again = None
        if not state.down:
            state.error, state.down = error, error.fatal
            if error.retryable:
                again = flight.retry(error, _backoff(call.attempt, error))
        if again is not None:
            emit(RetryScheduled, state.name, again.attempt, again.delay or error.retry_after or 0.0)
            self._pending[state].appendleft(again)
        elif error.cause == "timeout":
            self._timed_out.append(call)


@dataclass
class Computation:
    """Slow work on this machine. A driver sets `value`, unless it fails or the deadline passes."""

    work: Callable[[], Any]
    vote: VoteState
    value: Any = None


Work = Dispatch | Computation


def _backoff(attempt: int, error: BackendError) -> float:
    delay: float = min(_FIRST_BACKOFF * 2 ** min(attempt, 16), _LONGEST_BACKOFF)
    delay *= _jitter.uniform(0.5, 1)
    return delay if error.retry_after is None else error.retry_after + _jitter.uniform(0, delay / 4)
