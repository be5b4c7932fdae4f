"""Queues, timeouts and the order in which a question's requests start."""

import asyncio
import itertools
import threading

import pytest

from tests.support.fake_clock import Provider, questions, run_timed
from tests.support.scripted import Scripted
from votive import BackendError, MajorityVote, Voter

LONG_PROMPT = "Some words of a long document. " * 200


def voter_of(model, samples=1, **settings):
    return Voter(model, strategy=MajorityVote(samples), **settings)


async def at_once(voter, count):
    return await asyncio.gather(*map(voter.aask, questions(count)), return_exceptions=True)


def test_a_job_runs_as_wide_as_it_is_told_to():
    _, seconds = run_timed(voter_of(Provider()).aask_many(questions(200), concurrency=200))
    assert seconds < 1.1


def test_a_job_that_is_wider_than_its_backend_says_so(caplog):
    voter = voter_of(Provider(concurrency=4))
    assert run_timed(voter.aask_many(questions(8), concurrency=8))[1] == pytest.approx(2, abs=0.1)
    assert "the backend of provider has concurrency=4" in caplog.text


def test_waiting_for_a_slot_does_not_use_up_the_timeout():
    results, seconds = run_timed(at_once(voter_of(Provider(concurrency=2), timeout=3), 20))
    assert [result.stop_reason for result in results] == ["budget"] * 20
    assert seconds == pytest.approx(10, abs=0.1)


def test_waiting_behind_a_hung_request_does():
    async def behind_a_hung_one():
        model = Provider(latency=1e5, concurrency=1)
        hung = asyncio.ensure_future(voter_of(model).aask("First?"))
        await asyncio.sleep(0.1)
        with pytest.raises(BackendError, match="timeout of 3 seconds"):
            await voter_of(model, timeout=3).aask("Second?")
        hung.cancel()

    assert run_timed(behind_a_hung_one())[1] == pytest.approx(3.1, abs=0.1)


def test_one_slow_question_holds_up_no_other():
    model = Provider(latency=lambda prompt: 500 if "<0>" in prompt else 1)
    run_timed(voter_of(model).aask_many(questions(200)))
    assert model.sent[-1][0] == pytest.approx(199 // 7, abs=0.1)


def test_request_timeout_ends_an_async_request_which_is_then_retried():
    latencies = iter([1e5, 1])
    model = Provider(latency=lambda _: next(latencies), request_timeout=10, concurrency=1)
    result, seconds = run_timed(voter_of(model).aask("Which?"))
    assert (result.answer, result.usage.failed_requests) == ("4", 1)
    assert 11 < seconds < 11.3


def test_request_timeout_ends_a_blocking_request_and_frees_its_slot():
    release, numbers = threading.Event(), itertools.count()

    class Trickling(Scripted):
        def draw(self, opened, draw):
            if next(numbers) == 0:
                release.wait(60)
            return super().draw(opened, draw)

    model = Trickling(["Answer: 4"], request_timeout=0.3, concurrency=1, retries=3)
    result = voter_of(model).ask("Which?")
    assert (result.answer, len(model.draws)) == ("4", 1)
    release.set()


def test_a_cancelled_job_hands_over_what_had_finished():
    voter = voter_of(Provider(latency=lambda prompt: 500 if "<1>" in prompt else 1))

    async def cancel():
        with pytest.raises(TimeoutError) as raised:
            async with asyncio.timeout(5):
                await voter.aask_many(questions(3))
        return raised.value.__cause__.results

    assert [result and result.answer for result in run_timed(cancel())[0]] == ["4", None, "4"]


@pytest.mark.parametrize(
    ("prompt", "attributes", "starts"),
    [
        (LONG_PROMPT, {"cache_min_tokens": 1024}, [0, 1, 1, 1]),
        ("Short?", {"cache_min_tokens": 1024}, [0, 0, 0, 0]),
        (LONG_PROMPT, {"cache_min_tokens": 1024, "warm_cache": False}, [0, 0, 0, 0]),
        (LONG_PROMPT, {}, [0, 0, 0, 0]),
    ],
    ids=["long", "short", "switched off", "no cache"],
)
def test_a_prompt_that_the_provider_caches_is_first_sent_alone(prompt, attributes, starts):
    model = Provider(max_n=1, **attributes)
    run_timed(voter_of(model, samples=4).aask(prompt))
    assert [round(seconds) for seconds, _ in model.sent] == starts
