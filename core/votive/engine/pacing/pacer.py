"""Pace all the requests of one backend, so that few are refused and little allowance is unused."""

from __future__ import annotations

import math
from dataclasses import dataclass

from votive.engine.pacing.buckets import Bucket
from votive.engine.pacing.learning import LearnedRate, Period
from votive.errors.rate_limits import RateLimits

_FIRST_WAIT = 0.25
_LONGEST_WAIT = 8.0
# A refusal comes back sooner than a reply. So a burst starts with a few requests, and their number
# doubles for each such interval that passes without a refusal.
_FIRST_WINDOW = 4
_DOUBLING_INTERVAL = 0.08
_WINDOW_POLL = 0.01
# Allowance builds up while nothing is sent, which would pass for a lower rate.
_IDLE_TO_FORGET = 2.0


@dataclass(frozen=True)
class Permit:
    """One request that was sent: its estimated `tokens`, and the totals sent up to it."""

    period: Period
    time: float
    tokens: int
    requests_sent: int
    tokens_sent: int


class Pacer:
    """Call `wait` until it gives 0, then `send`, and at the request's end `ended` or `refused`."""

    def __init__(self, *, slow_start: bool = True) -> None:
        self.paused_until = 0.0
        self.refusing_since: float | None = None
        """When the refusals began, if no request has been answered since."""
        self.waits_in_a_row = 0
        self._learned = LearnedRate()
        self._given_limits: tuple[float | None, float | None] = (None, None)
        self._buckets: dict[tuple[str, str], Bucket] = {}
        self._requests_sent = self._tokens_sent = self._newest_answered = self._in_flight = 0
        self._window = _FIRST_WINDOW if slow_start else math.inf
        self._last_sent = self._last_ended = 0.0

    def limit(self, requests: float | None, tokens: float | None, now: float) -> None:
        """Set the limits per minute that the user gave."""
        if (requests, tokens) != self._given_limits:
            self._given_limits = requests, tokens
            self._keep("given", "requests", Bucket.of_requests(requests, now) if requests else None)
            self._keep("given", "tokens", Bucket.of_tokens(tokens, now) if tokens else None)

    def wait(self, tokens: int, now: float) -> float:
        """Return the seconds after which to ask again, or 0 if the request may go."""
        waits = [self.paused_until - now, self._learned.next_send() - now]
        for (_, unit), bucket in self._buckets.items():
            waits.append(bucket.wait(tokens if unit == "tokens" else 1, now))
        if (wait := max(waits)) > 1e-6:
            return wait
        if self._in_flight >= self._window:
            trusted = self._learned.known and self.waits_in_a_row < 2
            if now - self._last_sent < _DOUBLING_INTERVAL and not trusted:
                return _WINDOW_POLL
            self._window *= 2
        return 0.0

    def send(self, tokens: int, now: float) -> Permit:
        ready = max(self._last_ended, self.paused_until, self._learned.next_send())
        if not self._in_flight and now - ready > _IDLE_TO_FORGET:
            self._learned.forget()
        for (_, unit), bucket in self._buckets.items():
            bucket.take(tokens if unit == "tokens" else 1, now)
        self._requests_sent += 1
        self._tokens_sent += tokens
        self._in_flight += 1
        self._last_sent = now
        period = self._learned.sent(now, self.paused_until)
        return Permit(period, now, tokens, self._requests_sent, self._tokens_sent)

    def ended(
        self, permit: Permit, now: float, used: int | None, limits: RateLimits | None = None
    ) -> None:
        """Note a request that was not refused. `used` is its tokens, or None without a reply."""
        self._close(permit, now, used or permit.tokens, limits)
        if used is not None:
            self.refusing_since, self.waits_in_a_row = None, 0

    def refused(
        self, permit: Permit, now: float, wait: float | None, limits: RateLimits | None = None
    ) -> None:
        """Note a 429, and pause for the `wait` that it asks for, or else for a growing one."""
        self._close(permit, now, 0, limits)
        learned = self._learned
        learned.refused(permit.period)
        if self.refusing_since is None:
            self.refusing_since = now
        if wait == 0 and not learned.many_refused:
            return
        if permit.period is learned.period and not permit.period.refused:
            permit.period.refused = True
            self.waits_in_a_row += 1
            self._window = self._window if learned.by_chance else 1
            wait = wait or min(_FIRST_WAIT * 2 ** min(self.waits_in_a_row - 1, 8), _LONGEST_WAIT)
        self.paused_until = max(self.paused_until, now + (wait or 0))

    def _close(self, permit: Permit, now: float, used: int, limits: RateLimits | None) -> None:
        self._in_flight -= 1
        self._last_ended = now
        if bucket := self._buckets.get(("given", "tokens")):
            bucket.take(used - permit.tokens, now)
        if limits is None or permit.requests_sent < self._newest_answered:
            return
        self._newest_answered = permit.requests_sent
        for unit, quota, since in (
            ("requests", limits.requests, self._requests_sent - permit.requests_sent),
            ("tokens", limits.tokens, self._tokens_sent - permit.tokens_sent),
        ):
            bucket = Bucket.of_quota(quota, since, permit.time) if quota else None
            self._keep("stated", unit, bucket)

    def _keep(self, source: str, unit: str, bucket: Bucket | None) -> None:
        if bucket is None:
            self._buckets.pop((source, unit), None)
        else:
            self._buckets[source, unit] = bucket
