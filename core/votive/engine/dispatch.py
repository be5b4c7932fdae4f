"""Turn one round's orders into requests, without doing I/O.

A driver calls `take` for the requests that may start, makes them, and reports each to `settle`,
until nothing is `in_flight`. Here a round is split by what a backend can give at once, missing
samples are asked for again, failures are retried, and the limits are kept. Every sample has a fixed
position, so the order of arrival changes nothing.
"""

from __future__ import annotations

import random
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from votive.backends.base import Batch, Draw
from votive.engine.emitter import Emitter
from votive.engine.model_state import Limits, ModelState, rough_tokens
from votive.errors import BackendError, VotiveError, wrap_exception
from votive.events import RequestFailed, RequestSent, RetryScheduled
from votive.sample import Sample, Usage

_FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 8.0
_LONGEST_RETRY_AFTER = 120.0
_LOCAL_GRACE = 1.0
_MOST_CORRECTIONS = 24
_FAILURES_TO_DROP_OUT = 3
_ASSUMED_REPLY_TOKENS = 512

_jitter = random.Random()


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
"""The outcome of a Call. None means that it was never sent, as the question had ended."""


class Dispatch:
    def __init__(
        self, orders: Iterable[tuple[ModelState, int, float]], limits: Limits, emitter: Emitter
    ) -> None:
        self.limits = limits
        self._emitter = emitter
        self.in_flight: dict[Call, int] = {}
        """The calls that have started, each with the tokens set aside for it."""
        self._busy: Counter[ModelState | None] = Counter()
        self._pending: dict[ModelState, deque[Call]] = {}
        self._arrived: dict[ModelState, dict[int, Sample[Any]]] = {}
        for state, n, temperature in orders:
            call = Call(state, state.position, n, temperature)
            self._pending.setdefault(state, deque()).append(call)
            self._arrived[state] = {}
            state.position += n

    def take(self) -> list[Call]:
        """Return the calls that may start now."""
        if self.limits.cancelled():
            return []
        calls = []
        for state, pending in self._pending.items():
            # Local models share one lane, as they would only fight for the same processor.
            lane = state if state.backend.remote else None
            width = state.backend.concurrency or state.backend.concurrency_per_question
            width = width if lane else 1
            while pending and not state.down and self._busy[lane] < width:
                call = pending[0]
                n, reserve = self._affordable(state, min(call.n, state.max_n or call.n))
                if n == 0:
                    break
                pending.popleft()
                if n < call.n:
                    pending.appendleft(replace(call, position=call.position + n, n=call.n - n))
                    call = replace(call, n=n)
                self._busy[lane] += 1
                self.in_flight[call] = reserve
                calls.append(call)
        return calls

    def start(self, call: Call) -> Draw:
        """Announce that a request is going out, and build its Draw. Any thread may call this."""
        state, limits = call.state, self.limits
        self._emitter.emit(
            RequestSent,
            model=state.name,
            purpose=state.request.purpose,
            samples=call.n,
            temperature=call.temperature,
            attempt=call.attempt,
        )
        seed, timeout = state.seed_at(call.position), limits.seconds_left()
        return Draw(call.n, call.temperature, seed, call.position, timeout, limits.cancelled)

    def settle(self, call: Call, outcome: Outcome) -> None:
        del self.in_flight[call]
        self._busy[call.state if call.state.backend.remote else None] -= 1
        if isinstance(outcome, Batch):
            self._receive(call, outcome)
        elif isinstance(outcome, BackendError):
            self._fail(call, outcome)
        elif isinstance(outcome, VotiveError):
            raise outcome
        elif outcome is None:
            self._pending[call.state].append(call)
        else:
            self._fail(call, wrap_exception(outcome))

    def grace(self) -> float:
        """Return the extra seconds that a local model gets to hand in its unfinished replies."""
        return _LOCAL_GRACE if self._busy[None] else 0.0

    def finish(self) -> dict[ModelState, list[Sample[Any]]]:
        """End the round, and return each model's samples in the order of request."""
        if self.in_flight or any(
            calls and not state.down for state, calls in self._pending.items()
        ):
            self.limits.reached = "deadline" if self.limits.cancelled() else "token_budget"
        for state, arrived in self._arrived.items():
            if not arrived and state.failures_in_a_row >= _FAILURES_TO_DROP_OUT:
                state.down = True
        return {state: [got[p] for p in sorted(got)] for state, got in self._arrived.items()}

    def _receive(self, call: Call, batch: Batch) -> None:
        state, samples = call.state, batch.samples[: call.n]
        if (variant := state.variant_at(call.position)) is not None:
            # A replayed sample keeps the variant that it was drawn with.
            samples = [
                s.model_copy(update={"variant": variant}) if s.variant is None else s
                for s in samples
            ]
        self._spend(state, batch.usage, samples)
        state.warnings.extend(batch.warnings)
        self._arrived[state].update(enumerate(samples, call.position))
        if samples:
            state.failures_in_a_row = 0
        elif call.corrections >= _MOST_CORRECTIONS:
            self._fail(call, BackendError("Its replies held no samples.", fatal=True))
            return
        if missing := call.n - len(samples):
            position = call.position + len(samples)
            corrections = 0 if samples else call.corrections + 1
            rest = Call(state, position, missing, call.temperature, 0.0, call.attempt, corrections)
            self._pending[state].appendleft(rest)

    def _fail(self, call: Call, error: BackendError) -> None:
        state = call.state
        self._spend(state, error.usage or Usage(failed_requests=1), ())
        self._emitter.emit(
            RequestFailed,
            model=state.name,
            attempt=call.attempt,
            status=error.status,
            retryable=error.retryable,
            fatal=error.fatal,
        )
        if self.limits.cancelled():
            self._pending[state].append(call)
            return
        state.failures_in_a_row += 1
        if not state.down:
            state.error, state.down = error, error.fatal
        if not error.retryable:
            return
        backoff = min(_FIRST_BACKOFF * 2 ** min(call.attempt, 16), _LONGEST_BACKOFF)
        delay = backoff * _jitter.uniform(0.5, 1)
        if error.retry_after is not None:
            delay = error.retry_after + _jitter.uniform(0, delay / 4)
        left = self.limits.seconds_left()
        in_time = (error.retry_after or 0) <= _LONGEST_RETRY_AFTER and (not left or delay < left)
        if in_time and call.attempt < state.retries:
            self._emitter.emit(
                RetryScheduled, model=state.name, attempt=call.attempt + 1, delay=delay
            )
            self._pending[state].appendleft(replace(call, delay=delay, attempt=call.attempt + 1))
        elif error.retry_after and not in_time:
            state.down = True  # the next round would ignore the server's Retry-After

    def _spend(self, state: ModelState, usage: Usage, samples: Iterable[Sample[Any]]) -> None:
        state.usage += usage
        if self.limits.tokens_left is None:
            return
        lengths = [sample.output_tokens or rough_tokens(sample.text) for sample in samples]
        if lengths:
            state.longest_reply = max(
                state.longest_reply, usage.output_tokens // len(lengths), *lengths
            )
        estimate = state.prompt_tokens + sum(lengths) if lengths else 0
        self.limits.tokens_left -= usage.total_tokens or estimate

    def _affordable(self, state: ModelState, n: int) -> tuple[int, int]:
        """Estimate how many of `n` samples the token budget covers, and their tokens."""
        if self.limits.tokens_left is None:
            return n, 0
        usage = state.usage
        prompt = usage.input_tokens // max(usage.requests, 1) or state.prompt_tokens
        reply = state.longest_reply or state.request.max_tokens or _ASSUMED_REPLY_TOKENS
        free = self.limits.tokens_left - sum(self.in_flight.values()) - prompt
        # Until a reply has shown its length, a budget that covers the prompt buys one sample.
        least = int(free > 0 and not state.longest_reply and not self.in_flight)
        n = max(least, min(n, free // reply))
        return n, prompt + n * reply
