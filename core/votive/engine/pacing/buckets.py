"""Keep to a rate that is known: one that the user gave, or one that the headers state."""

from __future__ import annotations

from dataclasses import dataclass

from votive.errors.rate_limits import Quota

# Requests reach the server a little unevenly, so a given limit is not used to the last.
_SHARE_USED = 0.97


@dataclass
class Bucket:
    """A token bucket that held `level` at the time `at`, and gains `rate` each second."""

    rate: float
    capacity: float
    level: float
    at: float

    @classmethod
    def of_requests(cls, per_minute: float, now: float) -> Bucket:
        """Space requests evenly, as some providers enforce a minute's limit second by second."""
        rate = per_minute / 60 * _SHARE_USED
        return cls(rate, 1 + rate / 50, 1, now)

    @classmethod
    def of_tokens(cls, per_minute: float, now: float) -> Bucket:
        burst = per_minute * (1 - _SHARE_USED)
        return cls(per_minute / 60 * _SHARE_USED, burst, burst, now)

    @classmethod
    def of_quota(cls, quota: Quota, used_since: float, at: float) -> Bucket | None:
        """Mirror the server's bucket as a request found it `at` a time, less what came since."""
        if quota.limit is None or quota.remaining is None:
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
