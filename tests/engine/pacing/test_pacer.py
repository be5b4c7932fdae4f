import pytest

from tests.engine.pacing.simulation import simulate
from tests.support.limiters import FixedWindow, SlidingWindow, TokenBucket
from votive.engine.pacer import Pacer
from votive.errors.client import Quota, RateLimits

LIMITERS = [TokenBucket, FixedWindow, SlidingWindow]


@pytest.mark.parametrize("kind", LIMITERS)
@pytest.mark.parametrize("headers", [False, True])
@pytest.mark.parametrize(("limit", "window", "width"), [(60, 60, 16), (10, 1, 64), (1, 1, 16)])
def test_a_limit_is_learned_and_most_of_it_is_used(kind, headers, limit, window, width):
    refused, seconds = simulate(kind(limit, window), 420, width, headers=headers)
    assert refused <= 0.15
    assert (420 - limit) * window / limit / seconds >= 0.85


@pytest.mark.parametrize("kind", [FixedWindow, SlidingWindow])
@pytest.mark.parametrize("limit", [25, 60, 100])
def test_a_short_job_does_not_spread_its_last_requests_over_a_long_window(kind, limit):
    refused, seconds = simulate(kind(limit, 60), limit * 5 // 2, 16)
    assert refused <= 0.15
    assert 120 / seconds >= 0.9


@pytest.mark.parametrize("waits", ["rounded", "none"])
def test_a_limit_is_learned_without_an_exact_wait(waits):
    refused, seconds = simulate(TokenBucket(60, 60), 300, 16, waits=waits)
    assert refused <= 0.15
    assert 240 / seconds >= 0.85


@pytest.mark.parametrize("kind", LIMITERS)
def test_a_given_limit_is_never_exceeded(kind):
    refused, seconds = simulate(kind(10, 1), 300, 64, given=600)
    assert refused == 0
    assert seconds == pytest.approx(30, rel=0.05)


@pytest.mark.parametrize("source", [{}, {"headers": True}, {"given": 30_000}])
def test_a_limit_on_tokens_is_kept(source):
    refused, seconds = simulate(TokenBucket(30_000, 60), 300, 16, tokens=1000, **source)
    assert refused <= 0.15
    assert 540 / seconds >= 0.85


def test_headers_that_say_nothing_is_left_hold_back_the_next_request():
    pacer = Pacer()
    pacer.ended(pacer.send(0, 100.0), 100.0, 1, RateLimits(Quota(30, 0, 60)))
    assert pacer.wait(0, 100.0) == pytest.approx(2)


def test_a_limit_that_was_lifted_is_forgotten():
    class Lifted(TokenBucket):
        def admit(self, now, amount=1):
            return super().admit(now, amount) if now < 1030 else 0

    # At the first rate, these would take 1,000 seconds.
    assert simulate(Lifted(1, 1), 1000, 16)[1] < 120
