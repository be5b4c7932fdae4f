"""Sets, booleans and dates work through a Voter, and in every file that stores one."""

import enum
import pickle
from datetime import date

import pytest

from tests.support.scripted import Scripted
from votive import Boolean, Date, Items, MajorityVote, MultiChoice, Question, Result, Voter
from votive.analysis import Example, compare, evaluate, replay
from votive.storage.descriptions import build_answer


class Tag(enum.Enum):
    BILLING = "billing"
    BUG = "bug"
    LOGIN = "login"
    SPAM = "spam"
    SALES = "sales"


# In the first two, no sample gives the set that wins.
CASES = [
    (MultiChoice(Tag), ["A, B, C", "A, B, D", "E, B, A"], [Tag.BILLING, Tag.BUG], list[Tag]),
    (Items(), ["oak; tin; a1", "Tin; b2; oak", "oak, tin, c3"], ["oak", "tin"], list[str]),
    (Items(), ["none", "oak", "[]"], [], list[str]),
    (Boolean(), ["No", "false", "yes"], False, bool),
    (Date(locale="de"), ["03.04.2020", "2020-04-03", "2020-03-04"], date(2020, 4, 3), date),
]


def voter_of(answer, words):
    model = Scripted([f"Answer: {each}" for each in words])
    return Voter(model, answer=answer, strategy=MajorityVote(3))


@pytest.mark.parametrize(("answer", "words", "value", "kind"), CASES)
def test_the_vote_survives_pickles_and_json(answer, words, value, kind):
    result = pickle.loads(pickle.dumps(voter_of(answer, words))).ask("Which?")
    assert (result.answer, result.abstained, result.confidence) == (value, False, 3 / 5)
    assert pickle.loads(pickle.dumps(result)) == result
    assert Result[kind].model_validate_json(result.model_dump_json()).answer == value


@pytest.mark.parametrize(("answer", "words", "value", "kind"), CASES)
def test_the_type_is_rebuilt_from_a_file(answer, words, value, kind, tmp_path):
    Voter(Scripted([""]), answer=answer).save(tmp_path / "voter.json")
    loaded = Voter.load(tmp_path / "voter.json", models=Scripted([""])).answer
    for rebuilt in (loaded, build_answer(answer.for_recording())):
        assert rebuilt.for_recording() == answer.for_recording()
        assert rebuilt.read(f"Answer: {words[0]}") is not None


@pytest.mark.parametrize(
    ("case", "right", "wrong"),
    [
        (0, [Tag.BUG, Tag.BILLING], ["bug"]),
        (0, [[Tag.SPAM], [Tag.BUG, Tag.BILLING]], "A, B, C"),
        (1, "tin; oak", ["oak", "tin", "a1"]),
        (2, "none", "oak"),
        (3, False, "1"),
        (3, 0, "yes"),
        (4, date(2020, 4, 3), "4 March 2020"),
    ],
)
def test_a_gold_answer_is_graded(case, right, wrong, tmp_path):
    answer, words, *_ = CASES[case]
    examples = [
        Example(Question(f"Which {id}?", id=id, answer=answer), gold)
        for id, gold in (("right", right), ("wrong", wrong))
    ]
    path = tmp_path / "recording.jsonl"
    evaluate(voter_of(answer, words), examples, strategies=[MajorityVote(3)], record=path)
    assert replay(path, MajorityVote(3)).correct == [True, False]
    rows = compare(path, [MajorityVote(3)]).to_dict()["strategies"]
    assert [row["accuracy"] for row in rows if "Majority" in row["strategy"]] == [0.5]


def test_each_member_has_its_own_agreement():
    result = voter_of(*CASES[0][:2]).ask("Which?")
    stray = dict.fromkeys(["login", "spam", "sales"], 2 / 5)
    assert result.field_agreement == {"billing": 4 / 5, "bug": 4 / 5, **stray}
    assert str(result) == '["billing", "bug"]'
