"""Exactly the samples asked for, whatever a server makes of `n`."""

import threading

import pytest

from tests.support.conformance import BackendConformance
from tests.support.openai_server import Response, error
from votive import BackendError, MajorityVote, OpenAIBackend, Voter


def sixteen(server, temperature=0.7, **options):
    backend = OpenAIBackend("m", server.url, **options)
    return Voter(backend, strategy=MajorityVote(16, temperature=temperature))


def sizes(requests):
    return sorted(body.get("n", 1) for body in requests)


def refusing_above(most, response):
    return lambda body, number: response if body.get("n", 1) > most else None


class TestOpenAIBackend(BackendConformance):
    @pytest.fixture(params=["honoured", "ignored", "refused"])
    def backend(self, request, serve):
        return OpenAIBackend("m", serve("Answer: Paris", n=request.param).url)


@pytest.mark.parametrize(
    ("options", "billed", "refused", "later"),
    [
        ({}, 1, 0, [16]),
        ({"max_n": 5}, 4, 0, [1, 5, 5, 5]),
        ({"n": "ignored"}, 16, 0, [1] * 16),
        ({"n": "refused"}, 16, 1, [1] * 16),
        ({"n": "refused", "max_n": 6}, 3, 1, [4, 6, 6]),
    ],
)
def test_sixteen_samples_arrive_and_the_lesson_is_kept(serve, ask, options, billed, refused, later):
    server = serve(**options)
    voter = sixteen(server)

    result = ask(voter)
    assert (len(result.samples), result.warnings) == (16, ())
    assert (result.usage.requests, result.usage.failed_requests) == (billed, refused)
    assert result.usage == server.billed

    server.requests.clear()
    assert len(ask(voter).samples) == 16
    assert sizes(server.requests) == later
    assert all(body.get("n") != 1 for body in server.requests)


def test_the_rest_are_sent_at_once(serve, ask):
    together = threading.Barrier(15, timeout=20)

    def wait_for_the_others(body, number):
        if number:
            together.wait()

    result = ask(sixteen(serve(n="ignored", fault=wait_for_the_others)))
    assert (result.usage.requests, result.usage.failed_requests) == (16, 0)


@pytest.mark.parametrize(
    ("most", "response"),
    [
        (1, error(400, "'n' : number must be at most 1")),
        (1, error(400, "Invalid n value (currently only n = 1 is supported)")),
        (1, error(400, "n must be 1")),
        (1, error(500, "Only one completion choice is allowed")),
        (1, Response(400, [{"error": {"message": "Multiple candidates is not enabled."}}])),
        (1, Response(400, {"error": "n > 1 is not supported"})),
        (1, Response(200, {"error": {"code": 400, "message": "Unknown parameter: 'n'."}})),
        (1, Response(422, {"detail": [{"loc": ["body", "n"], "msg": "Input should be 1"}]})),
        (1, error(400, "Request contains an invalid argument.")),
        (1, Response(400, "<h1>Bad Request</h1>")),
        (8, error(400, "Invalid 'n': above maximum value. Expected a value <= 8, but got 16.")),
        (8, error(400, "candidateCount must be in the range [1, 8].")),
        (5, error(400, "16 is greater than the maximum of 5 - 'n'")),
        (3, error(400, "Field 'n': Value must be between 1 <= value <= 3, but got 16")),
        (4, error(400, "n_cmpl cannot be greater than the number of slots, please increase -np")),
    ],
)
def test_the_limit_is_learned_however_the_refusal_is_worded(serve, most, response):
    server = serve(fault=refusing_above(most, response))
    voter = sixteen(server)

    assert len(voter.ask("first").samples) == 16
    second = voter.ask("second")
    assert voter.models[0].max_n == most
    assert (len(second.samples), second.usage.failed_requests) == (16, 0)


def test_a_bad_question_is_not_blamed_on_n(serve):
    server = serve(fault=lambda body, number: error(400, "Invalid image.") if number < 2 else None)
    voter = sixteen(server)

    with pytest.raises(BackendError, match="Invalid image"):
        voter.ask("bad")
    assert voter.ask("good").usage.requests == 1


def test_n_refused_at_temperature_zero_is_still_used_at_others(serve):
    def greedy(body, number):
        if body["temperature"] == 0 and "n" in body:
            return error(400, "n must be 1 when using greedy sampling, got 16.")
        return None

    cold = sixteen(serve(fault=greedy), temperature=0)
    assert len(cold.ask("cold").samples) == 16
    assert cold.replace(strategy=MajorityVote(16)).ask("warm").usage.requests == 1


def test_one_short_reply_does_not_give_up_n_but_two_do(serve):
    server = serve()
    voter = sixteen(server)
    voter.ask("full")

    one = {"choices": [{"message": {"content": "Answer: 4"}}]}
    server.fault = lambda body, number: Response(200, one) if number == 1 else None
    assert voter.ask("one accident").usage.requests == 2
    assert voter.ask("full again").usage.requests == 1

    server.n = "ignored"
    assert len(voter.ask("another server behind the same address").samples) == 16
    assert voter.models[0].max_n == 1


def test_choices_beyond_those_asked_for_do_not_vote(serve):
    three = {"choices": [{"message": {"content": "Answer: 4"}}] * 3}
    voter = sixteen(serve(fault=lambda *_: Response(200, three)))
    assert len(voter.replace(strategy=MajorityVote(2)).ask("q").samples) == 2


def test_n_is_never_tried_when_omitted(serve):
    server = serve()
    sixteen(server, omit=["n"]).ask("q")
    assert sizes(server.requests) == [1] * 16


def test_many_questions_may_meet_the_same_refusals_at_once(serve):
    server = serve(n="refused", refuse=["temperature", "seed", "max_tokens"])
    voter = sixteen(server).replace(strategy=MajorityVote(3), seed=1, max_tokens=9)

    results = voter.ask_many([f"q{i}" for i in range(16)], concurrency=16)
    assert [len(result.samples) for result in results] == [3] * 16
    assert server.billed.requests == 48
