"""Questions lost, requests refused and allowance used, on servers that limit the rate.

The small jobs mostly wait, so they all run at once. A wide job has hundreds of threads, so those
run two at a time. An argument keeps the rows that contain it.
"""

import logging
import math
import sys
import threading
import time
from dataclasses import dataclass, field
from functools import partial

from benchmarks.loopback import BACKENDS, load_clients, lost, print_table, side_by_side
from tests.support.limiters import FixedWindow, SlidingWindow, TokenBucket
from tests.support.openai_server import OpenAIServer, Response, error
from votive import Number, Voter, analysis

LATENCY = 0.3
REPLY = "First add the two numbers. " * 20 + "\nAnswer: 4"
REPLY_TOKENS = len(REPLY.split())


def exact(wait):
    return error(429, "Rate limit reached.", headers={"retry-after-ms": math.ceil(wait * 1000)})


def whole_seconds(wait):
    return error(429, "Rate limit reached.", headers={"retry-after": math.ceil(wait)})


def in_body(wait):
    details = [{"retryDelay": f"{wait + 0.001:.3f}s"}]
    return Response(429, {"error": {"code": 429, "message": "Exhausted.", "details": details}})


def unstated(wait):
    return error(429, "Rate limit reached.")


@dataclass
class Case:
    limit: str
    limiter: partial
    questions: int
    job: str = "ask_many"
    concurrency: int | None = None
    refusal: object = exact
    n: str = "ignored"
    headers: bool = False
    tokens: bool = False
    backend: str = "OpenAIBackend"
    options: dict = field(default_factory=dict)

    def __str__(self):
        job = f"`{self.job}`, {self.questions}" + (f" at {c}" if (c := self.concurrency) else "")
        through = "" if self.backend == "OpenAIBackend" else f", `{self.backend}`"
        return f"{self.limit} | {job}{through}"


class LimitedServer(OpenAIServer):
    """Keeps the time and size of each request that it accepted."""

    def __init__(self, case):
        super().__init__(REPLY, n=case.n, fault=self._limit, delay=LATENCY)
        self.case, self.limiter, self.accepted = case, case.limiter(), []
        self._limiting, self._stated = threading.Lock(), threading.local()

    def _limit(self, body, number):
        prompt = sum(len(message["content"].split()) for message in body["messages"])
        amount = prompt + body.get("n", 1) * REPLY_TOKENS if self.case.tokens else 1
        with self._limiting:
            if not (wait := self.limiter.admit(now := time.monotonic(), amount)):
                self.accepted.append((now, amount))
            self._stated.quota = self.limiter.state(now)
        return self.case.refusal(wait) if wait else None

    def respond(self, path, headers, body):
        response = super().respond(path, headers, body)
        if self.case.headers:
            unit, (remaining, reset) = (
                "tokens" if self.case.tokens else "requests",
                self._stated.quota,
            )
            stated = {"limit": self.limiter.limit, "remaining": remaining, "reset": f"{reset:.3f}s"}
            response.headers |= {f"x-ratelimit-{k}-{unit}": value for k, value in stated.items()}
        return response


def least_seconds(limiter, amounts):
    """Return how long a client that knew the limiter's state would take to send these."""
    now = 1.0
    for amount in amounts:
        while wait := limiter.admit(now, amount):
            now += wait + 1e-9
    return now - 1


def run(case):
    with LimitedServer(case) as server:
        voter = Voter(BACKENDS[case.backend](server.url, **case.options), answer=Number())
        if case.job == "evaluate":
            questions = [
                analysis.Example(f"What is {i} + 2?", gold="4") for i in range(case.questions)
            ]
            missing = case.questions - analysis.evaluate(voter, questions).questions
        else:
            driver = "async" if case.job == "aask_many" else "sync"
            missing = lost(voter, case.questions, driver, concurrency=case.concurrency)
    times, amounts = zip(*server.accepted, strict=True)
    used = least_seconds(case.limiter(), amounts) / (times[-1] - times[0])
    sent = len(server.requests)
    return str(case), sent, missing, f"{1 - len(times) / sent:.0%}", f"{used:.0%}"


def cases():
    minute, even = partial(TokenBucket, 60, 60), partial(TokenBucket, 60, 60, burst=1)
    second, tokens = partial(TokenBucket, 10, 1), partial(TokenBucket, 30_000, 60)
    yield Case("60 a minute, token bucket", minute, 30)
    yield Case("60 a minute, no burst", even, 30)
    yield Case("60 a minute, fixed window", partial(FixedWindow, 60, 60), 30)
    yield Case("60 a minute, sliding window", partial(SlidingWindow, 60, 60), 30, "aask_many")
    yield Case("60 a minute, no burst, `n` works", even, 24, "evaluate", n="honoured")
    yield Case("60 a minute, with headers", minute, 30, headers=True)
    yield Case("60 a minute, no burst, given", even, 30, options={"requests_per_minute": 60})
    yield Case("60 a minute, wait in the body", minute, 30, refusal=in_body)
    yield Case("60 a minute, wait in whole seconds", minute, 30, refusal=whole_seconds)
    yield Case("60 a minute, wait not stated", minute, 30, refusal=unstated)
    yield Case("30,000 tokens a minute", tokens, 150, n="honoured", tokens=True)
    yield Case(
        "30,000 tokens a minute, with headers", tokens, 150, n="honoured", tokens=True, headers=True
    )
    for job in ("ask_many", "aask_many"):
        for backend in BACKENDS:
            yield Case("10 a second, token bucket", second, 200, job, 64, backend=backend)
    yield Case("10 a second, fixed window", partial(FixedWindow, 10, 1), 200, concurrency=64)
    yield Case("10 a second, sliding window", partial(SlidingWindow, 10, 1), 200, concurrency=64)


def main(wanted=""):
    logging.getLogger("votive").setLevel("ERROR")
    load_clients()
    chosen = [case for case in cases() if wanted in str(case)]
    headings = ("limit", "job and questions", "requests", "lost", "refused", "rate used")
    wide = [case for case in chosen if case.concurrency]
    groups = [[case for case in chosen if not case.concurrency]]
    groups += [wide[start : start + 2] for start in range(0, len(wide), 2)]
    print_table(headings, (row for group in groups if group for row in side_by_side(run, group)))


if __name__ == "__main__":
    main(*sys.argv[1:])
