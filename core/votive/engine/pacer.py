"""Pace all the requests of one backend, so that few are refused and little allowance is unused.

A known rate, which the user gave or the headers state, is kept by a Bucket. Otherwise it is learned
from refusals. Each time that a refusal's wait ends, the server's allowance is just about empty. So
the requests that it accepted between two such moments, over the time between them, are its rate.
That holds for a token bucket and for a fixed or sliding window, whatever burst it allows. Requests
then go out slightly under that rate, and ever faster while none is refused, as the limit may have
risen.

A server that took many requests quickly and then asked for a long wait counts them in windows.
Even spacing gains nothing there, and a short job would end up to a window later.

Nothing here waits or reads the clock. Each method is given the time, in seconds.
"""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from votive.errors.client import Quota, RateLimits

_FIRST_WAIT = 0.25
_LONGEST_WAIT = 8.0
# A refusal comes back sooner than a reply. So a burst starts with a few requests, and their number
# doubles for each such interval that passes without a refusal.
_FIRST_WINDOW = 4
_DOUBLING_INTERVAL = 0.08
_WINDOW_POLL = 0.01
# Allowance builds up while nothing is sent, which would pass for a lower rate.
_IDLE_TO_FORGET = 2.0
# Requests reach the server a little unevenly, so a given limit is not used to the last.
_SHARE_USED = 0.97


class Permit(NamedTuple):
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
        self._buckets: dict[tuple[str, str], Bucket | None] = {}
        self._requests_sent = self._tokens_sent = self._newest_answered = self._in_flight = 0
        self._window = _FIRST_WINDOW if slow_start else math.inf
        self._last_sent = self._last_ended = 0.0

    def limit(self, requests: float | None, tokens: float | None, now: float) -> None:
        """Set the limits per minute that the user gave."""
        if (requests, tokens) == self._given_limits:
            return
        self._given_limits = requests, tokens
        # Requests are spaced evenly, as some providers enforce a minute's limit second by second.
        rate = (requests or 0) / 60 * _SHARE_USED
        self._buckets["given", "requests"] = Bucket(rate, 1 + rate / 50, 1, now) if rate else None
        rate, burst = (tokens or 0) / 60 * _SHARE_USED, (tokens or 0) * (1 - _SHARE_USED)
        self._buckets["given", "tokens"] = Bucket(rate, burst, burst, now) if rate else None

    def wait(self, tokens: int, now: float) -> float:
        """Return the seconds after which to ask again, or 0 if the request may go."""
        waits = [self.paused_until - now, self._learned.next_send() - now]
        waits += [bucket.wait(amount, now) for bucket, amount in self._needs(tokens)]
        if (wait := max(waits)) > 1e-6:
            return wait
        if self._in_flight >= self._window:
            trusted = self._learned.rate is not None and self.waits_in_a_row < 2
            if now - self._last_sent < _DOUBLING_INTERVAL and not trusted:
                return _WINDOW_POLL
            self._window *= 2
        return 0.0

    def send(self, tokens: int, now: float) -> Permit:
        ready = max(self._last_ended, self.paused_until, self._learned.next_send())
        if not self._in_flight and now - ready > _IDLE_TO_FORGET:
            self._learned.forget()
        for bucket, amount in self._needs(tokens):
            bucket.take(amount, now)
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
            self._buckets["stated", unit] = Bucket.of_quota(quota, since, permit.time)

    def _needs(self, tokens: int) -> list[tuple[Bucket, int]]:
        """List each bucket with what a request takes from it."""
        buckets = self._buckets.items()
        return [(each, tokens if unit == "tokens" else 1) for (_, unit), each in buckets if each]


@dataclass
class Bucket:
    """A token bucket that held `level` at the time `at`, and gains `rate` each second."""

    rate: float
    capacity: float
    level: float
    at: float

    @classmethod
    def of_quota(cls, quota: Quota | None, used_since: float, at: float) -> Bucket | None:
        """Mirror the server's bucket as a request found it `at` a time, less what came since."""
        if quota is None or quota.limit is None or quota.remaining is None:
            return None
        used = quota.limit - quota.remaining
        rate = used / quota.reset if used > 0 and quota.reset else quota.limit / 60
        return cls(rate, quota.limit, quota.remaining - used_since, at)

    def wait(self, amount: float, now: float) -> float:
        """Return the seconds until `amount` is there. More than it holds goes when it is full."""
        return max(0.0, (min(amount, self.capacity) - self._level(now)) / self.rate)

    def take(self, amount: float, now: float) -> None:
        self.level, self.at = self._level(now) - amount, now

    def _level(self, now: float) -> float:
        return min(self.capacity, self.level + (now - self.at) * self.rate)


_PERIODS_KEPT = 8
_FIRST_SHARE = 0.95
_REQUESTS_TO_FULL_RATE = 14
# A rate that has been exceeded this many times over, without a refusal, is no limit.
_OUTGROWN = 8.0
_PERIODS_TO_PROVE = 3
# If a greater share is refused, the cause is the rate. A smaller one may be chance.
_MANY_REFUSED = 0.3
_RECENT_REQUESTS = 30
# Each burst ends in a refusal, so short ones would have too many.
_SHORTEST_BURST = 20
# A sliding window frees its allowance only as fast as it was used.
_BURST_SHARE = 0.25


@dataclass(eq=False)
class Period:
    """The time from the end of one wait to the end of the next."""

    start: float
    accepted: int = 0
    """The requests sent in it, less those that were refused."""
    refused: bool = False


class LearnedRate:
    def __init__(self) -> None:
        self._refused_share = self._last_sent = 0.0
        self.forget()

    def forget(self) -> None:
        self.period = Period(0.0)
        self._past: deque[Period] = deque(maxlen=_PERIODS_KEPT)
        self.rate: float | None = None
        self._proven = 0.0
        self.by_chance = False
        """True if going slower has not prevented refusals, as on an overloaded server."""

    @property
    def many_refused(self) -> bool:
        return self._refused_share > _MANY_REFUSED

    def next_send(self) -> float:
        """Return the time from which the next request may go."""
        if self.rate is None or self.period.refused:
            return 0.0
        return self._last_sent + 1 / (self.rate * self._speed())

    def sent(self, now: float, resumed: float) -> Period:
        """Count a request. `resumed` is the time at which the latest wait ended."""
        due = self.next_send()
        if self.period.refused:
            self._estimate(resumed)
            self.period = Period(resumed)
            self._past.append(self.period)
        elif self.rate is not None and self._speed() > _OUTGROWN:
            self.forget()
        # A timer fires late. Counting from when it was due keeps that from lowering the rate.
        self._last_sent = max(due, now - 0.02) if due else now
        self._refused_share *= 1 - 1 / _RECENT_REQUESTS
        self.period.accepted += 1
        return self.period

    def refused(self, period: Period) -> None:
        period.accepted -= 1
        self._refused_share += 1 / _RECENT_REQUESTS

    def _speed(self) -> float:
        """Return the share of the rate to use. It grows sooner if few requests have shown it."""
        evidence = sum(period.accepted for period in self._past if period is not self.period)
        progress = self.period.accepted / min(_REQUESTS_TO_FULL_RATE, 4 + evidence)
        return _FIRST_SHARE + (1 - _FIRST_SHARE) * progress**3

    def _estimate(self, end: float) -> None:
        if self.by_chance:
            self._past.clear()
            if self.many_refused:
                self.forget()
            return
        if self._past and not self._past[-1].accepted:
            self._past.pop()
        rates, accepted = [0.0], 0
        for period in reversed(self._past):
            accepted += period.accepted
            rates.append(accepted / max(end - period.start, 1e-3))
        if len(self._past) >= _PERIODS_TO_PROVE:
            self._proven = max(self._proven, rates[-1])
        # The highest, as a span in which some allowance went unused gives too little.
        rate = max(rates)
        self.by_chance = rate < self._proven / 2
        self.rate = max(rate, self._burst_rate()) if rate and not self.by_chance else None

    def _burst_rate(self) -> float:
        """Return a share of the rate at which the last period's requests went, before its wait."""
        if self.period.accepted < _SHORTEST_BURST:
            return 0.0
        return _BURST_SHARE * self.period.accepted / max(self._last_sent - self.period.start, 1e-3)
