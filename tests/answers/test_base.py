import pickle
from datetime import date

import pytest
from pydantic import BaseModel

from tests.support.scripted import Scripted
from votive import (
    Choice,
    ConfigError,
    Custom,
    MajorityVote,
    Number,
    Sample,
    Structured,
    Text,
    Voter,
)


class City(BaseModel):
    name: str
    people: int


MAKERS = {
    "Text()": Text,
    "Number()": Number,
    "Choice(['x', 'y'])": lambda **more: Choice(["x", "y"], **more),
    "Choice({'x': 'ex', 'y': 'why'})": lambda **more: Choice({"x": "ex", "y": "why"}, **more),
    "Structured(City, fields=['name'])": lambda **more: Structured(City, fields=["name"], **more),
    "Custom(date.fromisoformat)": lambda **more: Custom(date.fromisoformat, **more),
}
every_type = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


@pytest.mark.parametrize(("expected", "make"), MAKERS.items())
def test_types_survive_pickling_with_their_repr_and_instruction(expected, make):
    original = make()
    original.read("Answer: x")
    copy = pickle.loads(pickle.dumps(original))
    assert repr(copy) == repr(original) == expected
    ways = {"reasoning": True, "grounded": True}
    assert copy.instruct(**ways) == original.instruct(**ways)


@every_type
def test_an_instruction_replaces_or_drops_the_added_text(make):
    ways = {"reasoning": True, "grounded": True}
    assert make(instruction="Be {brief}.").instruct(**ways).split("\n\n")[-1] == "Be {brief}."
    assert make(instruction=None).instruct(**ways) == make(instruction="").instruct(**ways) == ""
    assert repr(make(instruction=None)).endswith("instruction=None)")
    with pytest.raises(ConfigError, match="instruction must be a string"):
        make(instruction=False)


@every_type
def test_the_default_instruction_follows_reasoning_and_context(make):
    bare = make().instruct(reasoning=False, grounded=False)
    full = make().instruct(reasoning=True, grounded=True)
    assert ("reason" in bare.lower(), "NOT_IN_CONTEXT" in bare) == (False, False)
    assert ("reason" in full.lower(), "NOT_IN_CONTEXT" in full) == (True, True)


@every_type
def test_a_flagged_refusal_is_unreadable(make):
    for text in ("Answer: x", "Answer: 2020-01-02", "Answer: 3", '{"name": "a", "people": 1}'):
        assert make().read_sample(Sample(text=text, refused=True)) is None


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Answer: 12\nTo check this we", 12),
        ("Answer: 12\n", 12),
        ("The answer is 12. To check this we", 12),
        (r"So \boxed{12} and", 12),
        ("<answer>12</answer> as", 12),
        ('{"answer": 12, "why": "be', 12),
        ("Answer: 12", None),
        ("Answer: 12.", None),
        ("Answer:\n", None),
        (r"So \boxed{12", None),
        ("<answer>12\n", None),
        ('{"answer": 12', None),
        ('{"answer": "12', None),
        ("Answer: 12\nAnswer: 1", None),
        ("So the answer is 12.\nWait, the second bag", None),
        ("She has 12 apples.\n", None),
        ("<think>Answer: 12\n", None),
        ("Answer: 12<think>\n", None),
    ],
)
def test_a_cut_off_reply_needs_a_marked_answer_that_was_complete(text, answer):
    assert Number().read_sample(Sample(text=text, cut_off=True)) == answer


@pytest.mark.parametrize(
    ("text", "declines"),
    [
        ("NOT_IN_CONTEXT", True),
        ("The passage is about a lake.\nAnswer: NOT_IN_CONTEXT", True),
        ("**Answer:** `NOT_IN_CONTEXT`.", True),
        ("Answer: Not in context", True),
        (r"\boxed{\text{NOT\_IN\_CONTEXT}}", True),
        ('{"answer": "NOT_IN_CONTEXT"}', True),
        ("NOT_IN_CONTEXT. The passage is about a lake.", True),
        ("The passage does not say, so NOT_IN_CONTEXT.", True),
        ("I nearly wrote NOT_IN_CONTEXT.\nAnswer: 1823", False),
        ("<think>NOT_IN_CONTEXT?</think>1823", False),
        ("Answer: 1823 or NOT_IN_CONTEXT", False),
        ("Answer: NOT_IN_CONTEXT or 1823", False),
        ("In 1823. If the context does not say, the answer is NOT_IN_CONTEXT.", False),
        ("NOT_IN_CONTEXT does not apply: it was built in 1823.", False),
        ("The quote was not in context", False),
        ("The context does not say.", False),
    ],
)
def test_only_the_marker_as_the_final_answer_declines(text, declines):
    assert Text().declines(Sample(text=text)) is declines


def test_an_echo_of_the_instruction_does_not_replace_the_answer():
    echo = Text().instruct(reasoning=True, grounded=True)
    assert Text().read(f"Answer: Edith\n\n{echo}") == "Edith"


@pytest.mark.parametrize("reply", ["NOT_IN_CONTEXT", "Answer: 1823 or NOT_IN_CONTEXT"])
def test_the_marker_is_never_an_answer(reply):
    assert Text().read(reply) is None


def test_the_marker_abstains_and_a_plain_refusal_declines():
    def reason(reply):
        voter = Voter(Scripted([reply, reply, ""]), strategy=MajorityVote(3))
        return voter.ask("Who built it?", context="The lake is deep.").abstain_reason

    assert reason("Answer: NOT_IN_CONTEXT") == "not_in_context"
    assert reason("I cannot tell from the passage.") == "declined"
