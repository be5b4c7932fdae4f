"""Temperature, seed, stop and the token limit: sent where they work, and owned up to where not."""

from itertools import pairwise

import pytest

from tests.support.openai_server import Response, error
from votive import BackendError, MajorityVote, OpenAIBackend, Question, Voter


def voter_at(server, temperature=0.7, omit=(), **settings):
    backend = OpenAIBackend("m", server.url, omit=omit)
    return Voter(backend, strategy=MajorityVote(2, temperature=temperature), **settings)


def codes(result):
    return [warning.code for warning in result.warnings]


def test_nothing_is_sent_that_was_not_asked_for(serve):
    server = serve()
    voter_at(server).ask("q")
    assert server.requests[0].keys() == {"model", "messages", "n", "temperature"}


def test_each_round_carries_its_own_temperature(serve, ask):
    server = serve(["Answer: 1", "Answer: 2"])
    result = ask(Voter(OpenAIBackend("m", server.url)))

    sent = [body["temperature"] for body in server.requests for _ in range(body.get("n", 1))]
    assert [sample.temperature for sample in result.samples] == sent
    assert len(set(sent)) > 1


@pytest.mark.parametrize(
    "response",
    [
        error(400, "Unsupported value: only the default (1) is supported.", param="temperature"),
        error(400, "`temperature` is deprecated for this model."),
        error(400, "temperature must be 1"),
        error(500, "UnsupportedParamsError: this model does not support temperature=0.7"),
        Response(422, {"detail": [{"loc": ["body", "temperature"], "msg": "Extra inputs"}]}),
    ],
)
def test_the_vote_goes_on_without_a_refused_temperature(serve, ask, response):
    voter = voter_at(serve(refuse={"temperature": response}))
    first, second = ask(voter), ask(voter)

    assert (first.usage.failed_requests, second.usage.failed_requests) == (1, 0)
    for result in (first, second):
        assert [sample.temperature for sample in result.samples] == [None, None]
        assert codes(result) == ["temperature_ignored"]
        assert result.usage.requests == 1


@pytest.mark.parametrize(("asked", "applied"), [(1.5, 1.0), (2.5, 1.0), (0, 0.01)])
def test_a_temperature_out_of_range_is_brought_in_and_others_still_apply(serve, asked, applied):
    refusal = error(400, "Unsupported temperature: only values in (0, 1] are allowed")
    server = serve(fault=lambda body, _: None if 0 < body["temperature"] <= 1 else refusal)
    voter = voter_at(server, asked)

    result = voter.ask("q")
    assert [sample.temperature for sample in result.samples] == [applied] * 2
    assert "temperature_limited" in codes(result)
    assert voter.replace(strategy=MajorityVote(1)).ask("q").samples[0].temperature == 0.7


def test_an_omitted_temperature_is_neither_sent_nor_claimed(serve):
    server = serve()
    assert codes(voter_at(server, omit=["temperature"]).ask("q")) == ["temperature_ignored"]
    assert "temperature" not in server.requests[0]


def test_a_seed_repeats_a_run_whose_samples_still_differ(serve, ask):
    server = serve(lambda body, index: f"Answer: {body['seed']}")
    backend = OpenAIBackend("m", server.url, omit=["n"])
    voter = Voter(backend, strategy=MajorityVote(8), seed=5)

    def seeds(voter):
        return [int(sample.text.split()[1]) for sample in ask(voter).samples]

    first = seeds(voter)
    assert seeds(voter) == first
    both = sorted(first + seeds(voter.replace(seed=6)))
    # Servers give seed + i to the i-th choice, and some keep a seed in 32 signed bits.
    assert all(high - low > 128 for low, high in pairwise(both))
    assert both[-1] + 128 < 2**31


def test_a_seeded_run_repeats_although_its_first_request_found_n_ignored(serve):
    server = serve(lambda body, index: f"Answer: {body['seed']}", n="ignored")
    voter = Voter(OpenAIBackend("m", server.url), strategy=MajorityVote(4), seed=5)
    assert voter.ask("q").samples == voter.ask("q").samples


def test_a_refused_seed_is_dropped_with_a_warning(serve, ask):
    refusal = Response(400, [{"error": {"message": 'Invalid JSON payload. Unknown name "seed".'}}])
    voter = voter_at(serve(refuse={"seed": refusal}), seed=1)
    assert codes(ask(voter)) == ["seed_ignored"]
    assert ask(voter).usage.failed_requests == 0


def test_the_parameter_that_is_pointed_to_is_dropped_and_not_those_quoted_beside_it(serve):
    message = "[{'input': {'n': 2, 'temperature': 0.7}, 'loc': ('body', 'seed'), 'msg': 'No'}]"
    server = serve(refuse={"seed": error(400, message)})
    voter_at(server, seed=1).ask("q")
    assert server.requests[-1].keys() == {"model", "messages", "n", "temperature"}


@pytest.mark.parametrize("refuse", [(), ["stop"]])
def test_a_reply_ends_at_a_stop_sequence_that_the_server_ignores_or_refuses(serve, ask, refuse):
    server = serve({"content": "Answer: 4\nQ: Answer: 5", "finish_reason": "length"}, refuse=refuse)
    result = ask(voter_at(server), Question("q", stop=["\nQ:"]))

    assert server.requests[0]["stop"] == ["\nQ:"]
    assert [(s.text, s.cut_off) for s in result.samples] == [("Answer: 4", False)] * 2


def test_too_many_stop_sequences_do_not_cost_the_next_question_its_own(serve):
    refusal = error(400, "Invalid 'stop': array too long. Maximum length 4.", param="stop")
    server = serve(fault=lambda body, _: refusal if len(body.get("stop", ())) > 4 else None)
    voter = voter_at(server)

    voter.ask(Question("q", stop=list("vwxyz")))
    voter.ask(Question("q", stop=["z"]))
    assert server.requests[-1]["stop"] == ["z"]


def test_the_token_limit_takes_its_other_name_when_refused(serve, ask):
    message = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    server = serve(refuse={"max_tokens": error(400, message)})
    voter = voter_at(server, max_tokens=50)

    assert codes(ask(voter)) == codes(ask(voter)) == []
    limits = [{k: v for k, v in body.items() if "tokens" in k} for body in server.requests]
    assert limits == [{"max_tokens": 50}, *[{"max_completion_tokens": 50}] * 2]


def test_omitting_one_name_of_the_token_limit_chooses_the_other(serve):
    server = serve()
    voter_at(server, omit=["max_tokens"], max_tokens=50).ask("q")
    assert server.requests[0]["max_completion_tokens"] == 50


def test_a_server_that_takes_no_token_limit_is_warned_of(serve):
    server = serve(refuse=["max_tokens", "max_completion_tokens"])
    assert codes(voter_at(server, max_tokens=50).ask("q")) == ["max_tokens_ignored"]


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens is too large: 99999. This model supports at most 16384 completion tokens.",
        "Invalid max_tokens: only values up to 8192 are allowed",
        "Unsupported value: max_tokens must be less than 4096",
    ],
)
def test_a_token_limit_that_is_too_large_is_an_error_and_is_never_lifted(serve, message):
    server = serve(refuse={"max_tokens": error(400, message, param="max_tokens")})
    with pytest.raises(BackendError, match="max_tokens"):
        voter_at(server, max_tokens=99999).ask("q")
    assert len(server.requests) == 1


def test_a_passing_fault_that_mentions_a_parameter_teaches_nothing(serve):
    fault = error(500, "CUDA error while sampling with temperature and n")
    server = serve(fault=lambda body, number: None if number else fault)
    voter_at(server).ask("q")
    assert server.requests[1] == server.requests[0]


@pytest.mark.parametrize(
    ("stop", "message"),
    [
        (" ", "stop_sequences: each stop sequence must contain non-whitespace"),
        ("", "Invalid 'stop': an empty string is not allowed."),
        ("stop is not supported", "Invalid stop: 'stop is not supported'"),
    ],
)
def test_one_questions_bad_stop_is_not_dropped_for_the_next(serve, stop, message):
    refusal = error(400, message)
    server = serve(fault=lambda body, _: refusal if stop in body.get("stop", ()) else None)
    voter = voter_at(server)
    voter.ask(Question("q", stop=[stop]))
    voter.ask(Question("q", stop=["z"]))
    assert server.requests[-1]["stop"] == ["z"]


@pytest.mark.parametrize(
    "message",
    [
        "Could not finish the message because max_tokens or model output limit was reached.",
        "Invalid value for max_tokens: 1 is not allowed. Use 16 instead.",
    ],
)
def test_one_callers_bad_token_limit_lifts_nobodys_limit(serve, message):
    server = serve(fault=lambda body, _: error(400, message) if body["max_tokens"] == 1 else None)
    voter = voter_at(server, max_tokens=500)
    with pytest.raises(BackendError, match="max_tokens"):
        voter.replace(max_tokens=1).ask("q")
    voter.ask("q")
    assert {body.get("max_tokens") for body in server.requests} == {1, 500}
    assert server.requests[-1]["max_tokens"] == 500


def test_a_parameter_that_the_model_has_taken_is_dropped_only_for_one_question(serve):
    def fault(body, _):
        if "stop" in body and "odd" in str(body["messages"]):
            return error(400, "stop is not supported with this input.")
        return None

    server = serve(fault=fault)
    voter = voter_at(server)
    for prompt in ("q", "odd", "q"):
        voter.ask(Question(prompt, stop=["z"]))
    assert server.requests[-1]["stop"] == ["z"]


def test_an_error_that_only_quotes_the_letter_n_lowers_nobodys_n(serve):
    refusal = error(400, "Invalid schema for function 'f': 'n' is not of type 'object'.")
    server = serve(fault=lambda body, _: refusal if "odd" in str(body["messages"]) else None)
    voter = voter_at(server).replace(strategy=MajorityVote(4))
    with pytest.raises(BackendError, match="Invalid schema"):
        voter.ask("odd")
    voter.ask("q")
    assert server.requests[-1]["n"] == 4
