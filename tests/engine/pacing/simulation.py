"""Run a Pacer against a rate limiter on a simulated clock."""

import heapq
import itertools
import math
import random

from votive.engine.pacer import Pacer
from votive.errors.client import Quota, RateLimits

WAITS = {"exact": lambda wait: wait, "rounded": math.ceil, "none": lambda wait: None}


def simulate(
    limiter, requests, width, *, waits="exact", headers=False, given=None, tokens=0, latency=0.5
):
    """Return the share of requests that was refused, and the seconds until the last was accepted.

    With `tokens`, each request has about that many, and the limits count tokens.
    """
    rng, pacer, order = random.Random(0), Pacer(), itertools.count()
    start = now = last = 1000.0
    pacer.limit(*((None, given) if tokens else (given, None)), now)
    events, left, refused = [], requests, 0
    while left or events:
        wait = pacer.wait(tokens, now) if left and len(events) < width else math.inf
        if not wait:
            arrival = now + rng.uniform(0.01, 0.02)
            heapq.heappush(events, (arrival, next(order), pacer.send(tokens, now), None))
            left -= 1
        elif not events or now + wait < events[0][0]:
            now += wait + 0.001
        else:
            now, _, permit, response = heapq.heappop(events)
            if response is None:
                used = round(tokens * rng.uniform(0.7, 1.3))
                asked = limiter.admit(now, used or 1)
                quota = Quota(limiter.limit, *limiter.state(now)) if headers else None
                limits = quota and (RateLimits(tokens=quota) if tokens else RateLimits(quota))
                back = now + (0.03 if asked else latency * rng.uniform(0.5, 1.5))
                heapq.heappush(events, (back, next(order), permit, (asked, used, limits)))
                last = last if asked else now
            elif response[0]:
                pacer.refused(permit, now, WAITS[waits](response[0]), response[2])
                left, refused = left + 1, refused + 1
            else:
                pacer.ended(permit, now, *response[1:])
    return refused / (requests + refused), last - start
