"""Splitting, retrying and the limits, on both drivers."""

import asyncio
import itertools
import threading

import pytest

from tests.support.scripted import Scripted, voting
from votive import BackendError, Batch, FunctionBackend, Lead, MajorityVote, Usage, Voter


@pytest.fixture(params=["sync", "async"])
def ask(request):
    def ask(voter):
        return voter.ask("Which?") if request.param == "sync" else asyncio.run(voter.aask("Which?"))

    return ask


def codes(result):
    return [warning.code for warning in result.warnings]


class Failing(Scripted):
    """Raises each of `errors` once, then plays its replies."""

    def draw(self, opened, draw):
        if self.errors:
            raise self.errors.pop(0)
        return super().draw(opened, draw)


def busy(retry_after=0.0):
    return BackendError("Busy.", retryable=True, retry_after=retry_after)


def test_a_round_is_split_by_what_one_request_can_give(ask):
    model = voting("x", max_n=4)
    result = ask(Voter(model, strategy=MajorityVote(10)))
    assert [(draw.position, draw.n) for draw in model.draws] == [(0, 4), (4, 4), (8, 2)]
    assert result.usage == Usage(requests=3, input_tokens=30, output_tokens=30)


def test_a_failed_request_is_not_a_sample(ask):
    model = Scripted(["Answer: x", BackendError("Gone.")], max_n=1)
    result = ask(Voter(model, strategy=MajorityVote(6)))
    assert (len(result.samples), result.confidence) == (3, pytest.approx(4 / 5))
    assert (codes(result), result.usage.failed_requests) == (["samples_lost"], 3)


def test_a_retryable_failure_is_tried_again(ask):
    model = Failing(["Answer: x"], errors=[busy(), busy()], retries=2)
    result = ask(Voter(model, strategy=MajorityVote(4)))
    assert (len(result.samples), result.usage.failed_requests, codes(result)) == (4, 2, [])


def test_retries_end_and_the_error_says_what_was_spent(ask):
    model = Failing(["Answer: x"], errors=[busy()] * 9, retries=2)
    with pytest.raises(BackendError, match="Busy") as caught:
        ask(Voter(model, strategy=MajorityVote(4)))
    assert caught.value.usage == Usage(failed_requests=3)


def test_a_retry_after_past_the_deadline_is_not_waited_for(ask):
    model = Failing(["Answer: x"], errors=[busy(100)], retries=2)
    with pytest.raises(BackendError, match="Busy"):
        ask(Voter(model, strategy=MajorityVote(4), timeout=50))


def test_a_fatal_error_ends_a_models_requests(ask):
    dead = Scripted([BackendError("Bad key.", fatal=True)], "dead", max_n=1)
    result = ask(Voter([dead, voting("xy")], strategy=MajorityVote(8, stop=Lead(3))))
    assert (len(dead.draws), codes(result)[0]) == (1, "model_down")
    assert "dead dropped out. Bad key." in result.warnings[0].message


def test_a_model_that_was_down_gets_no_retries_until_it_answers(ask):
    flaky = Failing(["Answer: x"], "flaky", errors=[busy()] * 5, retries=3)
    voter = Voter([flaky, voting("x")], strategy=MajorityVote(2))
    assert [ask(voter).usage.failed_requests for _ in range(3)] == [4, 1, 0]
    flaky.errors = [busy()]
    assert len(ask(voter).samples) == 4


def test_a_backend_that_never_gives_a_sample_is_given_up(ask):
    class Empty(Scripted):
        def draw(self, opened, draw):
            return Batch([])

    with pytest.raises(BackendError, match="no samples"):
        ask(Voter(Empty([])))


def test_remote_models_are_called_at_the_same_time(ask):
    meeting = threading.Barrier(3, timeout=20)

    class Meeting(Scripted):
        def draw(self, opened, draw):
            meeting.wait()
            return super().draw(opened, draw)

    assert len(ask(Voter([Meeting(["Answer: x"]) for _ in range(3)])).samples) == 9


def test_at_the_deadline_the_vote_so_far_is_returned(ask):
    release = threading.Event()

    class Hanging(Scripted):
        def draw(self, opened, draw):
            if draw.position >= 3:
                release.wait(30)
            return super().draw(opened, draw)

    result = ask(Voter(Hanging(["Answer: x"], max_n=1), strategy=MajorityVote(8), timeout=1))
    release.set()
    assert (result.answer, result.stop_reason) == ("x", "deadline")
    assert [sample.finish_reason for sample in result.samples] == [None, None, None, "timeout"]
    assert codes(result) == ["deadline", "samples_lost"]


def test_the_short_replies_do_not_win_where_the_long_ones_time_out(ask):
    slow = BackendError("too slow", retryable=True, cause="timeout")
    model = Scripted(["Answer: short", slow, slow, slow], max_n=1, retries=2)
    result = ask(Voter(model, strategy=MajorityVote(8)))
    assert (result.abstain_reason, result.confidence) == ("unreadable", 3 / 10)
    assert len(model.draws) == 8  # a retry would be one more chance for a short reply


def test_a_failure_that_is_no_timeout_is_no_sample(ask):
    model = Scripted(["Answer: x", *[BackendError("reset")] * 3], max_n=1)
    result = ask(Voter(model, strategy=MajorityVote(8)))
    assert (result.answer, result.confidence) == ("x", 3 / 4)


def test_a_model_that_only_times_out_is_an_error(ask):
    with pytest.raises(BackendError, match="No sample came back"):
        ask(Voter(Scripted([TimeoutError("too slow")], max_n=1)))


def test_a_timeout_too_long_for_any_clock_changes_nothing(ask):
    voter = Voter([voting("x"), voting("xy")])
    assert ask(voter.replace(timeout=1e300)) == ask(voter)


def test_at_the_deadline_a_local_model_hands_in_what_it_has(ask):
    class Slow(Scripted):
        def draw(self, opened, draw):
            while not draw.cancelled():
                threading.Event().wait(0.01)
            return Batch(super().draw(opened, draw).samples[:2])

    result = ask(Voter(Slow(["Answer: x"], remote=False), strategy=MajorityVote(8), timeout=0.3))
    assert (len(result.samples), codes(result)) == (2, ["deadline"])


def test_a_token_budget_is_kept(ask):
    result = ask(Voter(voting("xxy"), strategy=MajorityVote(40), token_budget=60))
    assert 50 < result.usage.total_tokens <= 60
    assert (result.stop_reason, codes(result)) == ("token_budget", ["token_budget"])


def test_a_token_budget_that_suffices_changes_nothing(ask):
    voter = Voter(voting("xxy"), strategy=MajorityVote(8), max_tokens=5)
    assert ask(voter.replace(token_budget=500)) == ask(voter)


def test_seeds_repeat_and_lie_far_apart(ask):
    def seeds(seed):
        models = [voting("x", name, max_n=1) for name in "ab"]
        ask(Voter(models, seed=seed))
        return [draw.seed for model in models for draw in model.draws]

    assert seeds(1) == seeds(1)
    both = sorted(seeds(1) + seeds(2))
    assert min(b - a for a, b in itertools.pairwise(both)) > 128
    assert set(seeds(None)) == {None}


async def test_cancelling_cancels_requests_in_flight_and_starts_no_more():
    started, cancelled = asyncio.Semaphore(0), []

    class Waiting(Scripted):
        async def adraw(self, opened, draw):
            started.release()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.append(draw.position)

    model = Waiting([], max_n=1, concurrency=2)
    task = asyncio.create_task(Voter(model).aask("Which?"))
    await started.acquire()
    await started.acquire()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (sorted(cancelled), model.closed) == ([0, 1], 1)


def test_a_model_that_refused_one_question_keeps_its_retries(ask):
    errors = [BackendError("Too long.", fatal=True), busy()]
    picky = Failing(["Answer: x"], "picky", errors=errors, retries=1)
    voter = Voter([picky, voting("x")], strategy=MajorityVote(2))
    assert [len(ask(voter).samples) for _ in range(2)] == [2, 4]


def test_the_error_keeps_the_status_and_the_wait_that_was_asked_for(ask):
    limited = BackendError("Busy.", retryable=True, retry_after=600, status=429)
    with pytest.raises(BackendError) as caught:
        ask(Voter(Scripted([limited])))
    assert (caught.value.status, caught.value.retry_after) == (429, 600)


def test_a_function_that_runs_out_of_replies_loses_only_those(ask):
    replies = iter(["Answer: x"] * 3)
    model = FunctionBackend(lambda messages, temperature: next(replies))
    result = ask(Voter(model, strategy=MajorityVote(5), timeout=20))
    assert (len(result.samples), codes(result)) == (3, ["samples_lost"])


@pytest.mark.parametrize("returned", [None, ["Answer: x"], Batch(["Answer: x"])])
def test_a_backend_that_returns_no_batch_of_samples_is_told_so(ask, returned):
    class Careless(Scripted):
        def draw(self, opened, draw):
            return returned

    with pytest.raises(BackendError, match=r"Careless\.draw must return a Batch"):
        ask(Voter(Careless([]), timeout=20))
