"""Run async code on a simulated clock, so that minutes of waiting take no time."""

import asyncio
import selectors
import time
from unittest import mock

from votive import Backend, BackendError, Batch, Sample, Usage

START = 1000.0


class _Selector(selectors.DefaultSelector):
    now = START

    def select(self, timeout=None):
        assert timeout is not None, "Every task waits for something that will never come."
        assert self.now < START + 10_000, "The job does not end."
        self.now += timeout + 1e-6
        return []


def run_timed(coroutine):
    """Return the coroutine's value and the simulated seconds that it took. It may use no thread."""
    selector = _Selector()
    with (
        mock.patch.object(time, "monotonic", lambda: selector.now),
        asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)) as runner,
    ):
        return runner.run(coroutine), selector.now - START


class Provider(Backend):
    """Answers 4 after `latency` seconds, or raises at once what `fault(seconds, prompt, n)` gives.

    `latency` may be a function of the prompt. `sent` has the time and `n` of each request.
    """

    name = "provider"
    concurrency_per_question = 16

    def __init__(self, fault=lambda seconds, prompt, n: None, latency=1.0, **attributes):
        self.fault, self.latency, self.sent, self.refused = fault, latency, [], 0
        vars(self).update(attributes)

    def draw(self, opened, draw):
        raise AssertionError("The simulated clock serves only async calls.")

    async def adraw(self, opened, draw):
        seconds, prompt = time.monotonic() - START, opened.messages[-1].content
        self.sent.append((seconds, draw.n))
        if error := self.fault(seconds, prompt, draw.n):
            self.refused += 1
            raise error
        await asyncio.sleep(self.latency(prompt) if callable(self.latency) else self.latency)
        samples = [Sample(text="Answer: 4", temperature=draw.temperature)] * draw.n
        return Batch(samples, Usage(requests=1, input_tokens=100, output_tokens=50 * draw.n))


def unavailable(retry_after=None):
    return BackendError("Unavailable.", retryable=True, status=503, retry_after=retry_after)


def rate_limited(retry_after=None):
    return BackendError("Slow down.", retryable=True, status=429, retry_after=retry_after)


def questions(count):
    return [f"<{number}> What is 2 + 2?" for number in range(count)]
