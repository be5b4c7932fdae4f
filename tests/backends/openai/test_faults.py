"""Failed requests: which are tried again, and what the user is told."""

import asyncio
import socket
import time
from email.utils import formatdate

import pytest

from tests.support.openai_server import Response, error
from votive import BackendError, BatchError, MajorityVote, OpenAIBackend, Usage, Voter


def voter_of(server, samples=4, **options):
    return Voter(OpenAIBackend("m", server.url, **options), strategy=MajorityVote(samples))


def at_first(response):
    return lambda body, number: None if number else response


@pytest.mark.parametrize(("n", "path"), [("ignored", "sync"), ("honoured", "async")])
def test_200_questions_survive_a_fifth_of_requests_failing_and_the_bill_is_exact(serve, n, path):
    def echo(body, index):
        return "Answer: " + body["messages"][0]["content"].split()[0]

    server = serve(echo, n=n, failure_rate=0.2)
    voter, questions = voter_of(server, samples=2), [f"q{i}" for i in range(200)]
    results = (
        voter.ask_many(questions) if path == "sync" else asyncio.run(voter.aask_many(questions))
    )

    assert [result.answer for result in results] == questions
    assert sum((result.usage for result in results), Usage()) == server.billed
    assert 0.15 < server.billed.failed_requests / len(server.requests) < 0.25


@pytest.mark.parametrize(
    "response",
    [
        *(error(status, "Try again.") for status in (408, 429, 500, 503, 529)),
        error(429, "Rate limit reached for model m on tokens per min. Only 3 are left."),
        error(503, "The model m was not found on any ready worker."),
        Response(502, "<html><body>Bad gateway</body></html>"),
        Response(0),
        Response(200, "<!DOCTYPE html><html>One moment</html>"),
        Response(200, '{"choices": [{"mess'),
        Response(200, ""),
        Response(200, {"id": "x"}),
        Response(200, {"choices": []}),
        Response(200, {"choices": [None, {"message": None}]}),
        Response(200, {"choices": [{"message": {"content": "Ans"}, "finish_reason": "error"}]}),
        Response(200, {"error": {"message": "Overloaded"}}),
        Response(200, [1, 2]),
        error(429, "Slow down.", headers={"Retry-After": "soon"}),
        error(429, "Slow down.", headers={"Retry-After": "nan"}),
    ],
)
def test_a_passing_fault_is_tried_again_unchanged(serve, ask, response):
    server = serve(fault=at_first(response))
    result = ask(voter_of(server))

    assert (len(result.samples), result.warnings) == (4, ())
    assert (result.usage.requests, result.usage.failed_requests) == (1, 1)
    assert server.requests[0] == server.requests[1]


@pytest.mark.parametrize("headers", [{"Retry-After": "0.3"}, {"retry-after-ms": "300"}])
def test_retry_after_is_obeyed(serve, ask, headers):
    server = serve(fault=at_first(error(429, "Slow down.", headers=headers)))
    ask(voter_of(server))
    assert server.times[1] - server.times[0] >= 0.3


def test_a_wait_of_an_hour_given_as_a_date_is_reported_and_not_sat_out(serve):
    headers = {"Retry-After": formatdate(time.time() + 3600, usegmt=True)}
    server = serve(fault=lambda *_: error(429, "Slow down.", headers=headers))
    with pytest.raises(BackendError, match=r"wait of 3[56]\d\d s"):
        Voter(OpenAIBackend("m", server.url)).ask("q")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("response", "says"),
    [
        (error(401, "No."), "API key"),
        (error(400, "API key not valid. Please pass a valid API key."), "API key"),
        (error(404, "The model `m` does not exist.", code="model_not_found"), "the model 'm'"),
        (error(400, "m is not a valid model ID"), "the model 'm'"),
        (Response(404, {"error": 'model "m" not found, try pulling it first'}), "the model 'm'"),
        (Response(404, "404 page not found"), "ends in /v1"),
        (error(400, "Too much.", code="context_length_exceeded"), "prompt is too long"),
        (error(400, "Maximum context length is 8 tokens; lower max_tokens."), "prompt is too long"),
        (error(500, "the request exceeds the available context size"), "prompt is too long"),
        (Response(413, "<h1>413</h1>"), "prompt is too long"),
        (error(429, "You exceeded your quota.", code="insufficient_quota"), "no credit or quota"),
        (error(402, "Pay."), "no credit or quota"),
        (error(403, "Region not supported."), "denied access"),
        (error(400, "Bad turn order.", param="messages"), "refused the request.*Bad turn order"),
    ],
)
def test_a_lasting_fault_gets_one_request_and_a_plain_message(serve, ask, response, says):
    server = serve(fault=lambda *_: response)
    with pytest.raises(BackendError, match=says) as caught:
        ask(Voter(OpenAIBackend("m", server.url), max_tokens=9))
    assert len(server.requests) == 1
    assert caught.value.fatal


def test_a_prompt_over_the_token_limit_fails_once_a_single_sample_is_refused(serve, ask):
    server = serve(fault=lambda *_: error(429, "Request too large for m on tokens per min."))
    with pytest.raises(BackendError, match="prompt is too long") as caught:
        ask(Voter(OpenAIBackend("m", server.url), max_tokens=9))
    sizes = [request.get("n", 1) for request in server.requests]
    assert (sizes[0], min(sizes), caught.value.fatal) == (5, 1, True)
    assert len(sizes) <= 12


def test_retries_are_the_backends_alone_and_not_the_sdks_too(serve, ask):
    server = serve(fault=lambda *_: error(500, "Down."))
    with pytest.raises(BackendError, match="HTTP 500: Down") as caught:
        ask(voter_of(server, retries=2))
    assert len(server.requests) == caught.value.usage.failed_requests == 3


def test_a_web_page_in_place_of_the_api_points_to_base_url(serve):
    server = serve(fault=lambda *_: Response(200, "<html><title>Sign in</title></html>"))
    with pytest.raises(BackendError, match=r"Sign in.*base_url"):
        voter_of(server, retries=0).ask("q")


def test_a_servers_words_reach_the_terminal_as_one_short_plain_line(serve):
    server = serve(fault=lambda *_: error(401, "\x1b[2Jfirst\nsecond " + "x" * 100_000))
    with pytest.raises(BackendError, match="first second") as caught:
        voter_of(server).ask("q")
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 600


def test_a_server_that_is_not_running_is_named(ask):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(BackendError, match=f"Cannot reach {address}"):
            ask(Voter(OpenAIBackend("m", address + "/v1", retries=1)))


def test_a_request_that_hangs_is_given_up_and_sent_again(serve, ask):
    server = serve(delay=lambda body, number: 0 if number else 60)
    result = ask(voter_of(server, request_timeout=0.3))
    assert len(result.samples) == 4
    assert result.usage.failed_requests >= 1


def test_a_billed_reply_without_choices_is_counted(serve):
    empty = Response(200, {"choices": [], "usage": {"prompt_tokens": 1000}})
    server = serve(fault=at_first(empty))
    usage = voter_of(server).ask("q").usage
    assert (usage.requests, usage.input_tokens) == (2, 1000 + server.billed.input_tokens)


def test_a_lost_request_does_not_lose_the_vote(serve, ask):
    server = serve(fault=at_first(error(500, "Down.")))
    result = ask(voter_of(server, retries=0, omit=["n"]))
    assert (result.answer, len(result.samples)) == ("4", 3)
    assert [warning.code for warning in result.warnings] == ["samples_lost"]


def test_a_model_that_is_down_drops_out_and_is_not_waited_for_again(serve, ask):
    up, down = serve(), serve(fault=lambda *_: error(503, "Down."))
    voter = Voter([OpenAIBackend("down", down.url), OpenAIBackend("up", up.url)])

    result = ask(voter)
    assert (result.answer, result.model) == ("4", "up")
    assert [warning.code for warning in result.warnings] == ["model_down"]

    down.requests.clear()
    ask(voter)
    assert len(down.requests) == 1

    down.fault = None
    assert {sample.model for sample in ask(voter).samples} == {"up", "down"}


def test_one_bad_question_does_not_lose_the_others(serve):
    def too_long(body, number):
        long = body["messages"][0]["content"].startswith("long")
        return error(400, "Too much.", code="context_length_exceeded") if long else None

    with pytest.raises(BatchError, match="too long") as caught:
        voter_of(serve(fault=too_long)).ask_many(["a", "long", "b"])
    first, failed, last = caught.value.results
    assert (first.answer, type(failed), last.answer) == ("4", BackendError, "4")
