"""Learn a rate limit from refusals alone.

Each time that a refusal's wait ends, the server's allowance is just about empty. So the requests
that it accepted between two such moments, over the time between them, are its rate. That holds for
a token bucket and for a fixed or sliding window, whatever burst it allows. Requests then go out
slightly under that rate, and ever faster while none is refused, as the limit may have risen.

A server that took many requests quickly and then asked for a long wait counts them in windows.
Even spacing gains nothing there, and a short job would end up to a window later.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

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
        self.period = Period(0.0)
        self._past: deque[Period] = deque(maxlen=_PERIODS_KEPT)
        self._rate: float | None = None
        self._proven = 0.0
        self.by_chance = False
        """True if going slower has not prevented refusals, as on an overloaded server."""
        self._refused_share = 0.0
        self._last_sent = 0.0

    @property
    def known(self) -> bool:
        return self._rate is not None

    @property
    def many_refused(self) -> bool:
        return self._refused_share > _MANY_REFUSED

    def next_send(self) -> float:
        """Return the time from which the next request may go."""
        if self._rate is None or self.period.refused:
            return 0.0
        return self._last_sent + 1 / (self._rate * self._speed())

    def sent(self, now: float, resumed: float) -> Period:
        """Count a request. `resumed` is the time at which the latest wait ended."""
        due = self.next_send()
        if self.period.refused:
            self._estimate(resumed)
            self.period = Period(resumed)
            self._past.append(self.period)
        elif self._rate is not None and self._speed() > _OUTGROWN:
            self.forget()
        # A timer fires late. Counting from when it was due keeps that from lowering the rate.
        self._last_sent = max(due, now - 0.02) if due else now
        self._refused_share *= 1 - 1 / _RECENT_REQUESTS
        self.period.accepted += 1
        return self.period

    def refused(self, period: Period) -> None:
        period.accepted -= 1
        self._refused_share += 1 / _RECENT_REQUESTS

    def forget(self) -> None:
        self.period, self._rate, self._proven, self.by_chance = Period(0.0), None, 0.0, False
        self._past.clear()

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
        self._rate = max(rate, self._burst_rate()) if rate and not self.by_chance else None

    def _burst_rate(self) -> float:
        """Return a share of the rate at which the last period's requests went, before its wait."""
        if self.period.accepted < _SHORTEST_BURST:
            return 0.0
        return _BURST_SHARE * self.period.accepted / max(self._last_sent - self.period.start, 1e-3)
