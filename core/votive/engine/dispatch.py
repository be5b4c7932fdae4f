"""Turning one round's orders into requests, without doing I/O.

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
from votive.engine.model_state import Limits, Line, rough_tokens
from votive.errors import BackendError, VotiveError
from votive.errors.client import quoted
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

    line: Line
    position: int
    n: int
    temperature: float
    delay: float = 0.0
    attempt: int = 0
    corrections: int = 0

    def as_draw(self, limits: Limits) -> Draw:
        seed = self.line.seed_at(self.position)
        timeout = limits.seconds_left()
        return Draw(self.n, self.temperature, seed, self.position, timeout, limits.cancelled)

    def checked(self, batch: object) -> Batch:
        """What the backend returned, unless it has broken its contract."""
        if isinstance(batch, Batch) and all(isinstance(s, Sample) for s in batch.samples):
            return batch
        raise BackendError(
            f"{type(self.line.backend).__name__}.draw must return a Batch of Samples, such as "
            "Batch([Sample(text=...)]).",
            fatal=True,
        )


Outcome = Batch | Exception | None
"""What came of a Call. None means that it was never sent, as the question had ended."""


class Dispatch:
    def __init__(self, orders: Iterable[tuple[Line, int, float]], limits: Limits) -> None:
        self.limits = limits
        self.in_flight: dict[Call, int] = {}
        """The calls that have started, each with the tokens set aside for it."""
        self._busy: Counter[Line | None] = Counter()
        self._pending: dict[Line, deque[Call]] = {}
        self._arrived: dict[Line, dict[int, Sample[Any]]] = {}
        for line, n, temperature in orders:
            call = Call(line, line.position, n, temperature)
            self._pending.setdefault(line, deque()).append(call)
            self._arrived[line] = {}
            line.position += n

    def take(self) -> list[Call]:
        """The calls to start now."""
        if self.limits.cancelled():
            return []
        calls = []
        for line, pending in self._pending.items():
            # Local models share one lane, as they would only fight for the same processor.
            lane = line if line.backend.remote else None
            width = (line.backend.concurrency or 1) if lane else 1
            while pending and not line.down and self._busy[lane] < width:
                call = pending[0]
                n, reserve = self._affordable(line, min(call.n, line.backend.max_n or call.n))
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

    def settle(self, call: Call, outcome: Outcome) -> None:
        del self.in_flight[call]
        self._busy[call.line if call.line.backend.remote else None] -= 1
        if isinstance(outcome, Batch):
            self._receive(call, outcome)
        elif isinstance(outcome, BackendError):
            self._fail(call, outcome)
        elif isinstance(outcome, VotiveError):
            raise outcome
        elif outcome is None:
            self._pending[call.line].append(call)
        else:
            self._fail(call, quoted(outcome))

    def grace(self) -> float:
        """How long to wait past the deadline: a local model is about to hand in what it has."""
        return _LOCAL_GRACE if self._busy[None] else 0.0

    def finish(self) -> dict[Line, list[Sample[Any]]]:
        """End the round, and give each line's samples in the order of request."""
        if self.in_flight or any(calls and not line.down for line, calls in self._pending.items()):
            self.limits.reached = "deadline" if self.limits.cancelled() else "token_budget"
        for line, arrived in self._arrived.items():
            if not arrived and line.failures_in_a_row >= _FAILURES_TO_DROP_OUT:
                line.down = True
        return {line: [got[p] for p in sorted(got)] for line, got in self._arrived.items()}

    def _receive(self, call: Call, batch: Batch) -> None:
        line, samples = call.line, batch.samples[: call.n]
        self._spend(line, batch.usage, samples)
        line.warnings.extend(batch.warnings)
        self._arrived[line].update(enumerate(samples, call.position))
        if samples:
            line.failures_in_a_row = 0
        elif call.corrections >= _MOST_CORRECTIONS:
            self._fail(call, BackendError("Its replies held no samples.", fatal=True))
            return
        if missing := call.n - len(samples):
            position = call.position + len(samples)
            corrections = 0 if samples else call.corrections + 1
            rest = Call(line, position, missing, call.temperature, 0.0, call.attempt, corrections)
            self._pending[line].appendleft(rest)

    def _fail(self, call: Call, error: BackendError) -> None:
        line = call.line
        self._spend(line, error.usage or Usage(failed_requests=1), ())
        if self.limits.cancelled():
            self._pending[line].append(call)
            return
        line.failures_in_a_row += 1
        if not line.down:
            line.error, line.down = error, error.fatal
        if not error.retryable:
            return
        backoff = min(_FIRST_BACKOFF * 2 ** min(call.attempt, 16), _LONGEST_BACKOFF)
        delay = backoff * _jitter.uniform(0.5, 1)
        if error.retry_after is not None:
            delay = error.retry_after + _jitter.uniform(0, delay / 4)
        left = self.limits.seconds_left()
        in_time = (error.retry_after or 0) <= _LONGEST_RETRY_AFTER and (not left or delay < left)
        if in_time and call.attempt < line.retries:
            self._pending[line].appendleft(replace(call, delay=delay, attempt=call.attempt + 1))
        elif error.retry_after and not in_time:
            line.down = True  # the next round would be sent against the server's word

    def _spend(self, line: Line, usage: Usage, samples: Iterable[Sample[Any]]) -> None:
        line.usage += usage
        if self.limits.tokens_left is None:
            return
        lengths = [sample.output_tokens or rough_tokens(sample.text) for sample in samples]
        if lengths:
            line.longest_reply = max(
                line.longest_reply, usage.output_tokens // len(lengths), *lengths
            )
        estimate = line.prompt_tokens + sum(lengths) if lengths else 0
        self.limits.tokens_left -= usage.total_tokens or estimate

    def _affordable(self, line: Line, n: int) -> tuple[int, int]:
        """How many of `n` samples the token budget is expected to cover, and their tokens."""
        if self.limits.tokens_left is None:
            return n, 0
        usage = line.usage
        prompt = usage.input_tokens // max(usage.requests, 1) or line.prompt_tokens
        reply = line.longest_reply or line.request.max_tokens or _ASSUMED_REPLY_TOKENS
        free = self.limits.tokens_left - sum(self.in_flight.values()) - prompt
        # Until a reply has shown its length, a budget that covers the prompt buys one sample.
        least = int(free > 0 and not line.longest_reply and not self.in_flight)
        n = max(least, min(n, free // reply))
        return n, prompt + n * reply
