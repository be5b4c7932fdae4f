"""Which of the two APIs a request goes to, and what only the Responses API has."""

import math
import pickle

import pytest
from openai.types.responses import Response as SdkResponse

from tests.support.openai_server import Response, error
from tests.support.responses_server import ResponsesServer
from votive import (
    BackendError,
    Choice,
    ConfigError,
    EntropySelection,
    MajorityVote,
    Number,
    OpenAIBackend,
    Question,
    Voter,
)


@pytest.fixture
def server():
    with ResponsesServer() as running:
        yield running


def voter_of(server, samples=2, **options):
    backend = OpenAIBackend("m", server.url, **options)
    return Voter(backend, answer=Number(), strategy=MajorityVote(samples))


def test_the_test_server_replies_as_the_sdk_describes(server):
    server.reply = {"content": "4", "reasoning_content": "Hm.", "finish_reason": "length"}
    body = server.respond("/v1/responses", {}, {"model": "m", "input": "q"}).body
    assert SdkResponse.model_validate(body).output_text == "4"


def test_a_chosen_api_is_used_from_the_start_and_never_left(server):
    voter_of(server, api="responses").ask("q")
    assert server.apis == ["responses"] * 2
    server.chat = "refused"
    with pytest.raises(BackendError, match="v1/responses"):
        voter_of(server, api="chat").ask("q")
    assert set(server.apis[2:]) == {"chat"}


@pytest.mark.parametrize("options", [{"api": "completions"}, {"reasoning_effort": 3}])
def test_a_bad_api_or_effort_is_refused(server, options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        voter_of(server, **options)


def test_a_route_is_kept_only_once_it_has_worked_and_then_survives_a_pickle(server):
    voter = voter_of(server)
    server.fault = lambda *_: error(400, "Try the Responses API.")
    with pytest.raises(BackendError):
        voter.ask("q")
    server.fault = None
    voter.ask("q")
    assert server.apis[-1] == "chat"
    server.chat = "refused"
    voter.ask("q")
    assert pickle.loads(pickle.dumps(voter)).ask("q").usage.failed_requests == 0


def test_a_stop_sequence_is_applied_here_and_a_seed_is_warned_of(server):
    server.reply = "Answer: 4\nEND\nAnswer: 5"
    result = voter_of(server, api="responses").replace(seed=1).ask(Question("q", stop=["END"]))
    assert (result.answer, [w.code for w in result.warnings]) == (4, ["seed_ignored"])


def test_the_user_can_have_replies_stored(server):
    voter_of(server, api="responses", extra_body={"store": True}).ask("q")
    assert server.requests[0]["store"] is True


@pytest.mark.parametrize("body", [{"status": "failed", "error": {"code": "server_error"}}, {}])
def test_a_response_that_did_not_finish_is_asked_for_again(server, body):
    server.fault = lambda _, number: None if number else Response(200, body)
    assert [s.answer for s in voter_of(server, 1, api="responses").ask("q").samples] == [4]


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_one_reply_without_logprobs_does_not_turn_them_off(server, api):
    top = [{"token": "B", "logprob": math.log(0.9)}]
    scored = {"content": "B", "logprobs": {"content": [{**top[0], "top_logprobs": top}]}}
    server.reply = lambda _, index: scored if index else "B"
    voter = voter_of(server, api=api).replace(
        answer=Choice(["red", "blue"]), strategy=EntropySelection(2, probabilities=True)
    )
    assert [w.code for w in voter.ask("q").warnings] == ["no_probabilities"]
    (sample,) = voter.ask("q").samples
    assert sample.probabilities["B"] == pytest.approx(1, abs=0.11)
