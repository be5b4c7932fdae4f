"""Whatever a model writes, its Result can be saved and read back."""

import json

import pytest

from tests.support.openai_server import OpenAIServer, tool_call
from votive import Custom, MajorityVote, OpenAIBackend, Question, Result, Structured, Text, Voter

LONE = "x\ud800y"
CALL = Question("q", answer=Text(), tools=[{"type": "function", "function": {"name": "f"}}])
OBJECT = Question("q", answer=Structured({"type": "object"}))


def nested(depth):
    return '{"a": ' * depth + "1" + "}" * depth


def read_back(reply, question):
    with OpenAIServer(reply) as server:
        result = Voter(OpenAIBackend("m", server.url), strategy=MajorityVote(2)).ask(question)
    return Result.model_validate_json(result.model_dump_json())


@pytest.mark.parametrize("depth", [200, 300, 900])
def test_deep_values(depth):
    assert read_back(tool_call("f", nested(depth)), CALL).abstain_reason == "unreadable"
    assert read_back(nested(depth), OBJECT).samples[0].text == nested(depth)


def test_what_lies_too_deep_is_kept_as_json_text():
    value = read_back(tool_call("f", nested(200)), CALL).samples[0].tool_calls[0].arguments
    for _ in range(150):
        value = value["a"]
    assert value == nested(50)


def test_a_lone_surrogate_becomes_a_question_mark():
    (call,) = read_back(tool_call("f", {LONE: LONE}, id=LONE), CALL).winner.tool_calls
    assert (call.id, call.arguments) == ("x?y", {"x?y": "x?y"})
    assert read_back(json.dumps({LONE: LONE}), OBJECT).answer == {"x?y": "x?y"}
    own = Question("q", answer=Custom(lambda text: {LONE: 1}))
    assert read_back("Answer: 1", own).answer == {"x?y": 1}
