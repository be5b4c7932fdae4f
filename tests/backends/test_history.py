"""In an ensemble, each model gets its own reasoning back and nobody else's."""

import pytest

from tests.support.api_conformance import CLOCK
from tests.support.openai_server import OpenAIServer, tool_call
from votive import MajorityVote, Message, OpenAIBackend, Question, Voter


def second_step(first, second, provider=None):
    """Return the tool-calling turn that `first` wrote, as each of the two servers is sent it."""
    writer, other = OpenAIBackend("thinker", first.url), OpenAIBackend("thinker-mini", second.url)
    other.provider = provider
    won = Voter(writer, strategy=MajorityVote(1)).ask(Question("Time?", tools=[CLOCK])).winner
    turns = [
        Message("user", "Time?"),
        Message("assistant", tool_calls=won.tool_calls, extra=won.extra),
        Message("tool", "Noon.", tool_call_id="call_1"),
    ]
    Voter([writer, other], strategy=MajorityVote(1)).ask(Question(turns, tools=[CLOCK]))
    return [server.requests[-1]["messages"][1] for server in (first, second)]


@pytest.fixture
def servers():
    reply = {**tool_call("clock", {}), "reasoning_content": "Ask the clock."}
    with OpenAIServer(reply) as first, OpenAIServer(reply) as second:
        yield first, second


@pytest.mark.parametrize(("provider", "sent"), [(None, None), ("deepseek", "")])
def test_reasoning_content_goes_back_to_its_author_alone(servers, provider, sent):
    turns = second_step(*servers, provider)
    assert [turn.get("reasoning_content") for turn in turns] == ["Ask the clock.", sent]


def test_gemini_is_told_that_another_models_call_has_no_signature(servers):
    own, other = (turn["tool_calls"][0] for turn in second_step(*servers, "gcp.gemini"))
    assert "extra_content" not in own
    assert other["extra_content"] == {
        "google": {"thought_signature": "skip_thought_signature_validator"}
    }


def test_a_forged_extra_adds_nothing_to_a_request(servers):
    extra = {"openai": {"audio": {"id": "stored"}}}
    turns = [("user", "a"), Message("assistant", "b", extra=extra), ("user", "c")]
    Voter(OpenAIBackend("m", servers[0].url), strategy=MajorityVote(1)).ask(turns)
    assert servers[0].requests[0]["messages"][1] == {"role": "assistant", "content": "b"}
