"""A Choice's schema, and the rotation of its options."""

import pickle
import re

import pytest

from tests.support.scripted import Scripted
from votive import Choice, ConfigError, FunctionBackend, MajorityVote, Question, Voter
from votive.storage.descriptions import build_answer

DRINKS = ["tea", "milk", "juice"]
TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}


def sent_schema(answer=None, question="Which?", **settings):
    model = Scripted(["B"])
    Voter(model, answer=answer or Choice(DRINKS), **{"reasoning": False} | settings).ask(question)
    return model.requests[0].schema


def test_without_reasoning_the_schema_allows_only_the_labels():
    assert sent_schema()["properties"]["answer"]["enum"] == ["A", "B", "C"]
    grounded = sent_schema(Choice(DRINKS, letters=False), Question("Which?", context=["Tea."]))
    assert grounded["properties"]["answer"]["enum"] == [*DRINKS, "NOT_IN_CONTEXT"]


@pytest.mark.parametrize(
    "settings",
    [
        {"reasoning": True},
        {"max_tokens": 2},
        {"answer": Choice(DRINKS, instruction="Say why, then the letter.")},
        {"question": Question("Which?", stop=["\n"])},
        {"question": Question("Which?", tools=[TOOL])},
    ],
)
def test_no_schema_is_sent_where_it_could_spoil_the_reply(settings):
    assert sent_schema(**settings) is None


def test_a_reply_in_the_schema_is_read():
    voter = Voter(Scripted(['{"answer": "B"}']), answer=Choice(DRINKS), reasoning=False)
    assert voter.ask("Which?").answer == "milk"


def knows_milk(messages, temperature):
    return re.search(r"([A-C])\. milk", str(messages))[1]


@pytest.mark.parametrize(
    ("model", "rotate", "votes"),
    [
        (lambda messages, temperature: "A", False, [6]),
        (lambda messages, temperature: "A", True, [2, 2, 2]),
        (knows_milk, True, [6]),
    ],
)
def test_rotation_splits_only_a_vote_for_a_position(model, rotate, votes):
    answer = pickle.loads(pickle.dumps(Choice(DRINKS, rotate=rotate)))
    answer = build_answer(answer.for_recording())
    voter = Voter(FunctionBackend(model), answer=answer, strategy=MajorityVote(6))
    assert [candidate.votes for candidate in voter.ask("Which?").candidates] == votes


def test_options_that_depend_on_their_place_keep_it():
    forms = Choice([*DRINKS, "None of the above"], rotate=True).variants()
    assert sorted(form.options[0] for form in forms) == sorted(DRINKS)
    assert {form.options[3] for form in forms} == {"None of the above"}
    assert len(Choice([*DRINKS, "Both A and B"], rotate=True).variants()) == 1


def test_options_that_are_not_listed_cannot_be_rotated():
    with pytest.raises(ConfigError, match="rotate=True"):
        Choice(DRINKS, rotate=True, instruction=None)
