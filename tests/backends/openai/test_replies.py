"""Replies that arrive with status 200, and are not what the API's reference promises."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.openai_server import Response
from votive import MajorityVote, Number, OpenAIBackend, Result, Usage, Voter
from votive.backends.openai_formats import read_chat_completion
from votive.backends.replies import label_probabilities


def vote(server, samples):
    backend = OpenAIBackend("m", server.url)
    return Voter(backend, answer=Number(), strategy=MajorityVote(samples)).ask("2 + 2?")


@pytest.mark.parametrize(
    "odd",
    [
        {"content": None},
        {"content": 7},
        {"content": "First take 7, then", "finish_reason": "length"},
        {"content": "Answer: 7", "finish_reason": "length"},
        {"content": None, "reasoning_content": "Answer: 7", "finish_reason": "length"},
        {"content": "", "reasoning": "Answer: 7"},
    ],
)
def test_a_reply_without_an_answer_is_counted_and_never_wins(serve, odd):
    result = vote(serve([odd, odd, "Answer: 4"]), 3)
    assert [sample.answer for sample in result.samples] == [None, None, 4]
    assert (result.answer, result.confidence) == (None, pytest.approx(2 / 5))
    assert (result.abstain_reason, result.usage.requests) == ("unreadable", 1)


def test_a_refusal_is_kept_and_marked(serve):
    result = vote(serve({"content": None, "refusal": "I cannot help."}), 1)
    assert result.abstain_reason == "declined"
    assert (result.samples[0].text, result.samples[0].refused) == ("I cannot help.", True)


@pytest.mark.parametrize(
    "message",
    [
        {"content": "Answer: 4", "reasoning_content": "Is it 7?"},
        {"content": "Answer: 4", "reasoning": "Is it 7?"},
        {
            "content": [
                {"type": "thinking", "thinking": [{"type": "text", "text": "Is it 7?"}]},
                {"type": "text", "text": "Answer: "},
                {"type": "text", "text": "4"},
            ]
        },
    ],
)
def test_reasoning_is_kept_apart_from_the_reply(serve, message):
    (sample,) = vote(serve(message), 1).samples
    assert (sample.text, sample.reasoning, sample.answer) == ("Answer: 4", "Is it 7?", 4)


def test_a_reply_without_usage_still_votes_and_the_gap_is_told(serve):
    result = vote(serve(usage=False, n="ignored"), 2)
    assert (result.answer, result.usage) == (4, Usage(requests=2))
    assert [warning.code for warning in result.warnings] == ["usage_missing"]


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        ({"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 90}, (5, 85)),
        ({"prompt_tokens": 5, "completion_tokens": None}, (5, 0)),
        ({"input_tokens": "5", "output_tokens": 2.0}, (5, 2)),
        ({"prompt_tokens": -1, "completion_tokens": 2}, (0, 2)),
    ],
)
def test_usage_is_read_in_the_forms_that_servers_give(serve, usage, tokens):
    reply = {"choices": [{"message": {"content": "Answer: 4"}}], "usage": usage}
    spent = vote(serve(fault=lambda *_: Response(200, reply)), 1).usage
    assert (spent.input_tokens, spent.output_tokens) == tokens


def test_choices_are_taken_in_the_order_of_their_index(serve):
    choices = [{"index": i, "message": {"content": f"Answer: {i}"}} for i in (2, 0, 1)]
    result = vote(serve(fault=lambda *_: Response(200, {"choices": choices})), 3)
    assert [sample.answer for sample in result.samples] == [0, 1, 2]


def test_a_choice_that_broke_down_is_drawn_again_without_giving_up_n(serve):
    server = serve(lambda _, i: "Answer: 4" if i else {"content": "7", "finish_reason": "error"})
    assert [sample.answer for sample in vote(server, 3).samples] == [4, 4, 4]
    assert [body.get("n") for body in server.requests] == [3, None]


def test_half_a_surrogate_pair_breaks_neither_the_request_nor_the_result(serve):
    voter = Voter(OpenAIBackend("m", serve("\ud83d Answer: 4").url), strategy=MajorityVote(1))
    result = voter.ask("From a PDF: \udc80 2 + 2?")
    assert Result.model_validate_json(result.model_dump_json()).answer == "4"


KEYS = st.sampled_from(
    [
        *("message", "content", "tool_calls", "function", "name", "arguments", "id", "type"),
        *("text", "thinking", "finish_reason", "logprobs", "top_logprobs", "token", "logprob"),
    ]
)
JSON = st.recursive(
    st.none() | st.floats() | st.integers() | KEYS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(content=JSON, call=JSON, position=JSON, count=JSON)
def test_no_shape_of_reply_raises(content, call, position, count):
    choice = {
        "index": count,
        "message": {"content": content, "tool_calls": [call, {"function": call}]},
        "logprobs": {"content": [position, {"top_logprobs": [{"token": "A", "logprob": count}]}]},
    }
    reply = {"choices": [choice, content], "usage": {"prompt_tokens": count}}

    read = read_chat_completion(reply, ["x"])
    assert (read.usage or Usage()).input_tokens >= 0
    assert all(isinstance(sample.text, str) for sample in read.samples)
    assert sum((label_probabilities(choice["logprobs"], "AB") or {}).values()) <= 1
