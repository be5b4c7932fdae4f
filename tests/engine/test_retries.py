"""Rate limits and outages, for single questions and for bulk jobs, on a simulated clock."""

import asyncio
import random
from itertools import pairwise

import pytest

from tests.support.fake_clock import Provider, questions, rate_limited, run_timed, unavailable
from tests.support.limiters import TokenBucket
from votive import BackendError, MajorityVote, Result, Voter
from votive.events import BackendPaused


def voter_of(models, samples=2, **settings):
    return Voter(models, strategy=MajorityVote(samples), **settings)


def job(voter, count, **options):
    return run_timed(voter.aask_many(questions(count), return_exceptions=True, **options))


def whole(outcomes):
    return sum(isinstance(outcome, Result) and not outcome.warnings for outcome in outcomes)


def between(start, end, error):
    return lambda seconds, prompt, n: error(end - seconds) if start <= seconds < end else None


def test_a_rate_limit_loses_nothing_even_without_retries():
    limiter = TokenBucket(60, 60, burst=1)

    def fault(seconds, prompt, n):
        return (wait := limiter.admit(1 + seconds)) and rate_limited(wait)

    model = Provider(fault, max_n=1, retries=0)
    outcomes, seconds = job(voter_of(model), 30, concurrency=2)
    assert whole(outcomes) == 30
    assert model.refused <= 0.15 * len(model.sent)
    assert seconds < 60 / 0.85


def test_the_next_request_goes_as_soon_as_a_short_wait_ends():
    limiter, waits = TokenBucket(60, 60, burst=1), []

    class Distant(Provider):
        async def adraw(self, opened, draw):
            await asyncio.sleep(0.03)
            return await super().adraw(opened, draw)

    def fault(seconds, prompt, n):
        waits.append((seconds, wait := limiter.admit(1 + seconds)))
        return wait and rate_limited(wait)

    job(voter_of(Distant(fault, latency=0.3, max_n=1), samples=5), 6)
    delays = [later - now for (now, wait), (later, _) in pairwise(waits) if 0 < wait < 0.1]
    assert delays and max(delays) < 0.2


def test_voters_that_share_a_backend_share_its_given_rate():
    model = Provider(latency=0, requests_per_minute=30)

    async def ask_both():
        return [await voter_of(model).aask(prompt) for prompt in questions(2)]

    run_timed(ask_both())
    assert model.sent[1][0] == pytest.approx(2, rel=0.05)


def test_a_job_waits_out_a_long_retry_after_and_says_so(caplog):
    model, events = Provider(between(0.5, 300, rate_limited)), []
    outcomes, seconds = job(voter_of(model, timeout=5, on_event=events.append), 6, concurrency=2)
    assert whole(outcomes) == 6
    assert model.refused <= 2 and 300 < seconds < 305
    pause = next(event for event in events if isinstance(event, BackendPaused))
    assert (pause.reason, round(pause.seconds)) == ("rate_limit", 299)
    assert "provider is rate limited. Waiting 299 s." in caplog.text


def test_a_single_question_does_not_wait_that_long_and_nor_is_the_next_one_sent():
    model = Provider(between(0, 300, rate_limited))

    async def ask_twice():
        for prompt in questions(2):
            with pytest.raises(BackendError) as raised:
                await voter_of(model).aask(prompt)
            assert (raised.value.status, round(raised.value.retry_after)) == (429, 300)

    assert run_timed(ask_twice())[1] < 1
    assert len(model.sent) == 1


def test_a_job_stops_at_a_wait_of_hours():
    model = Provider(lambda *_: rate_limited(5 * 3600))
    outcomes, seconds = job(voter_of(model), 50)
    assert {outcome.cause for outcome in outcomes} == {"unavailable"}
    assert len(model.sent) <= 8 and seconds < 30


@pytest.mark.parametrize("start", [0, 1.5])
def test_a_job_pauses_through_an_outage(start, caplog):
    model = Provider(between(start, start + 30, lambda left: unavailable()))
    outcomes, seconds = job(voter_of(model, timeout=5), 40)
    assert whole(outcomes) == 40
    assert model.refused < 30 and seconds < 45
    assert "The job is paused" in caplog.text


def test_a_job_gives_up_on_an_outage_after_ten_minutes_and_keeps_what_it_has():
    model = Provider(between(1.5, 1e6, lambda left: unavailable()))
    outcomes, seconds = job(voter_of(model), 100, concurrency=3)
    assert whole(outcomes) == 6
    assert 600 < seconds < 720
    assert "Not sent" in str(outcomes[-1])


def test_a_server_that_never_responded_is_not_waited_for():
    model = Provider(lambda *_: BackendError("Cannot reach it.", retryable=True))
    outcomes, seconds = job(voter_of(model), 100)
    assert seconds < 20
    assert "Not sent" in str(outcomes[-1])


def test_one_question_that_always_fails_holds_up_no_other():
    model = Provider(lambda seconds, prompt, n: "<3>" in prompt and unavailable())
    outcomes, seconds = job(voter_of(model), 40)
    assert whole(outcomes) == 39 and isinstance(outcomes[3], BackendError)
    assert model.sent[-1][0] > 6 > sorted(model.sent)[43][0]
    assert seconds < 120


def test_a_job_loses_nothing_when_half_of_all_requests_fail():
    rng = random.Random(0)
    model = Provider(lambda *_: rng.random() < 0.5 and unavailable(), retries=8)
    assert whole(job(voter_of(model), 100)[0]) == 100


@pytest.mark.parametrize("cause", ["bad_key", "no_credit", "unknown_model"])
def test_a_job_stops_when_every_question_would_fail(cause):
    model = Provider(lambda *_: BackendError("No.", fatal=True, cause=cause))
    outcomes, _ = job(voter_of(model), 100)
    assert len(model.sent) <= 8
    assert [outcome.cause for outcome in outcomes] == [cause] * 100


def test_a_job_goes_on_after_a_prompt_that_is_too_long():
    error = BackendError("Too long.", fatal=True, cause="too_long")
    model = Provider(lambda seconds, prompt, n: "<0>" in prompt and error)
    assert whole(job(voter_of(model), 20)[0]) == 19


def test_a_request_too_large_for_the_token_limit_is_split_once_and_for_all():
    def fault(seconds, prompt, n):
        return n > 5 and BackendError("Too large.", fatal=True, cause="over_token_limit")

    model = Provider(fault)
    outcomes, _ = job(voter_of(model, samples=16), 2, concurrency=1)
    assert whole(outcomes) == 2
    assert [n for _, n in model.sent] == [16, 8, 8, *[4] * 8]


@pytest.mark.parametrize(
    "error", [unavailable, lambda: BackendError("No.", fatal=True, cause="bad_key")]
)
@pytest.mark.parametrize("retries", [1, 5])
def test_a_dead_member_of_an_ensemble_rests_and_comes_back(error, retries):
    dead = Provider(between(0, 40, lambda left: error()), name="dead", retries=retries)
    outcomes, _ = job(voter_of([Provider(), dead]), 100, concurrency=1)
    assert all(outcome.answer == "4" for outcome in outcomes)
    assert dead.refused <= 12
    assert [warning.code for warning in outcomes[10].warnings] == ["model_down"]
    assert whole(outcomes[-10:]) == 10


def test_a_rate_limited_member_of_an_ensemble_is_waited_for():
    slow = Provider(between(0, 20, rate_limited), name="slow")
    assert whole(job(voter_of([Provider(), slow]), 10)[0]) == 10
