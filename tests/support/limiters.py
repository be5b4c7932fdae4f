"""The three common ways in which a server enforces `limit` per `window` seconds.

`admit(now, amount)` returns 0 if the request is accepted, or else the exact seconds to wait.
`state(now)` returns what is remaining, and the seconds until all of it is back.
"""

from collections import deque


class TokenBucket:
    def __init__(self, limit, window, burst=None):
        self.rate, self.limit = limit / window, burst or limit
        self.level, self.at = self.limit, None

    def admit(self, now, amount=1):
        self.level = min(self.limit, self.level + (now - (self.at or now)) * self.rate)
        self.at = now
        if self.level < amount - 1e-9:
            return (amount - self.level) / self.rate
        self.level -= amount
        return 0

    def state(self, now):
        return int(self.level), (self.limit - self.level) / self.rate


class FixedWindow:
    def __init__(self, limit, window):
        self.limit, self.window, self.rate = limit, window, limit / window
        self.end, self.used = None, 0

    def admit(self, now, amount=1):
        self.end = self.end or now + self.window
        while now >= self.end:
            self.end, self.used = self.end + self.window, 0
        if self.used + amount > self.limit:
            return self.end - now
        self.used += amount
        return 0

    def state(self, now):
        return self.limit - self.used, self.end - now


class SlidingWindow:
    def __init__(self, limit, window):
        self.limit, self.window, self.rate = limit, window, limit / window
        self.recent = deque()

    def admit(self, now, amount=1):
        while self.recent and self.recent[0][0] <= now:
            self.recent.popleft()
        excess = sum(used for _, used in self.recent) + amount - self.limit
        if excess <= 0:
            self.recent.append((now + self.window, amount))
            return 0
        return next(end - now for end, used in self.recent if (excess := excess - used) <= 0)

    def state(self, now):
        return self.limit - sum(used for _, used in self.recent), self.recent[-1][0] - now
