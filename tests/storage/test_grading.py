import json
import random
import re
from fractions import Fraction

import pytest
from pydantic import BaseModel

from tests.support.scripted import Scripted
from votive import (
    AdaptiveTemperature,
    Boolean,
    Cascade,
    Choice,
    Custom,
    Date,
    FunctionBackend,
    Items,
    Lead,
    MajorityVote,
    Math,
    MultiChoice,
    Number,
    Question,
    RoutedVote,
    Sample,
    Semantic,
    Structured,
    Text,
    Voter,
)
from votive.analysis import Example, Recording, diagnose, evaluate, replay
from votive.sample import ToolCall
from votive.storage.grading import UNREADABLE, grade

TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]


class Point(BaseModel):
    x: float
    y: float = 0


def marked(*answers):
    return [f"Answer: {answer}" for answer in answers]


def calling(*arguments, **fields):
    calls = [ToolCall(name="add", arguments=each) for each in arguments]
    return Sample(text="", tool_calls=calls, **fields)


def same_initial(question, first, second):
    return first[0].lower() == second[0].lower()


def inverse():
    return Custom(int, key=lambda n: 1 / abs(n))


CITIES = marked("Paris", "paris.", "Paris, France", "Rome", "the city of Rome")
NOISE = [
    "",
    "I don't know.",
    "Answer: NOT_IN_CONTEXT",
    Sample(text="Answer: 1", refused=True),
    Sample(text="Let me think about", cut_off=True),
]
CASES = {
    "text": (Text, CITIES),
    "number": (Number, marked("0.5", "1/2", "2", "2.0", "1,000", "1e3", "-2")),
    "choice": (lambda: Choice(["oak", "tin", "clay"]), marked("A", "oak", "(B)", "tin", "C", "Z")),
    "rotated choice": (
        lambda: Choice(["oak", "tin", "clay"], rotate=True),
        marked("A", "oak", "(B)", "tin", "C", "Z"),
    ),
    "multiple choice": (
        lambda: MultiChoice(["oak", "tin", "clay"]),
        marked("A, B", "tin and oak", "C", "none", "[]", "A, Z"),
    ),
    "items": (Items, marked("oak; tin", "Tin, Oak", "oak", "none", "[]", "oak or tin")),
    "boolean": (Boolean, marked("yes", "Ja.", "No", "false", "yes and no")),
    "date": (
        lambda: Date(locale="en_GB"),
        marked("2020-04-03", "03/04/2020", "March 4, 2020", "4 mars 2020", "2020"),
    ),
    "structured": (
        lambda: Structured(Point),
        ['{"x": 1}', '{"y": 0, "x": 1.0}', '{"x": 2}', '{"x": "far"}'],
    ),
    "custom": (lambda: Custom(Fraction), marked("1/2", "0.5", "2/4", "3", "many")),
    "custom key that raises": (inverse, marked("0", "2", "-2", "3")),
    "math": (Math, marked(r"\frac{1}{2}", "0.5", "x+1", "1+x", r"\sqrt{4}", "2")),
    "semantic": (lambda: Semantic(same_initial), CITIES),
    "tool calls": (
        Text,
        [
            calling({"a": 2}),
            calling({"a": 2.0}),
            calling({"a": 3}),
            calling({"a": 2}, {"a": [3.0]}),
            calling({"a": [3]}, {"a": 2}),
            calling({"a": 2}, cut_off=True),
            "Answer: 2",
        ],
    ),
}


def numbered(classes, unreadable):
    """Number the classes by first appearance, so that two groupings can be compared."""
    numbers = {}
    return [None if c == unreadable else numbers.setdefault(c, len(numbers)) for c in classes]


def recorded_classes(recording, id):
    (classes,) = grade(recording, id).classes.values()
    return numbered(classes.values(), UNREADABLE)


@pytest.mark.parametrize("case", CASES)
def test_a_live_vote_and_its_recording_give_the_same_classes(case, tmp_path):
    make_answer, pool = CASES[case]
    rng, merged = random.Random(case), 0
    for number in range(12):
        replies = rng.choices(pool * 3 + NOISE, k=rng.randint(2, 9))
        answer, path = make_answer(), tmp_path / str(number)
        question = Question(
            "Which?",
            id="q",
            context=rng.choice([None, ["A passage."]]),
            tools=TOOLS if case == "tool calls" else (),
        )
        voter = Voter(Scripted(replies), answer=answer, strategy=MajorityVote(len(replies)))
        (result,) = voter.ask_many([question], record=path)
        live = numbered([sample.candidate for sample in result.samples], None)
        assert recorded_classes(Recording.load(path, answer=answer), "q") == live, replies
        # Without `answer`, the readings stored in the file are used.
        if (stored := Recording.load(path)).examples["q"].question.answer:
            assert recorded_classes(stored, "q") == live, replies
        merged += len({(c, repr(r)) for c, r in zip(live, replies, strict=True) if c == 0}) > 1
    assert merged


@pytest.mark.parametrize(
    ("models", "strategy"),
    [
        (1, MajorityVote(8)),
        (1, MajorityVote(8, stop=Lead(3))),
        (1, AdaptiveTemperature(12)),
        (2, MajorityVote(4, stop=Lead(3))),
        (2, Cascade(4)),
        (2, Cascade(6, stop=Lead(2))),
        (2, RoutedVote({"a": 1, "b": 0.6}, samples=10)),
    ],
)
def test_a_judge_models_classes_are_the_same_in_the_recording(models, strategy, tmp_path):
    def judge(messages, temperature):
        groups = {}
        for label, text in re.findall(r"^([A-Z]\d\d): (.*)", messages[-1]["content"], re.MULTILINE):
            groups.setdefault(text.split()[-1], []).append(label)
        return json.dumps(list(groups.values()))

    pool = marked(*(f"{a} {b}" for a in ("old", "small", "quick") for b in ("car", "boat")))
    rng, answer = random.Random(0), Semantic(FunctionBackend(judge, name="judge"))
    for number in range(10):
        backends = [Scripted(rng.choices(pool, k=12), name) for name in "ba"[:models]]
        voter = Voter(backends, answer=answer, strategy=strategy)
        (result,) = voter.ask_many([Question("What?", id="q")], record=tmp_path / str(number))
        recording = Recording.load(tmp_path / str(number))
        graded = grade(recording, "q")
        live = {sample.text: sample.candidate for sample in result.samples}
        pairs = {
            (live[record.sample.text], graded.classes[key][position])
            for key, run in recording.runs["q"].items()
            for position, record in run.items()
        }
        assert len(pairs) == len(graded.candidates) == len(result.candidates) <= 2
        assert not graded.warnings


def test_tool_calls_with_equal_numbers_are_unanimous_in_a_diagnosis(tmp_path):
    model = Scripted([calling({"a": a}) for a in (2, 2.0, 2, 2.0)])
    voter = Voter(model, strategy=MajorityVote(4))
    voter.ask_many([Question("Add.", tools=TOOLS)], record=tmp_path / "run")
    assert diagnose(tmp_path / "run").certainty.rows[0]["margin"] == 1


def test_a_key_that_raises_only_warns_in_an_evaluation():
    voter = Voter(Scripted(marked(0, 2, -2)), answer=inverse())
    found = evaluate(voter, [Example("One?", 2), Example("Two?", 0)], strategies=[MajorityVote(3)])
    assert any("ZeroDivisionError" in note for note in found.notes)
    (vote,) = [row for row in found.strategies.rows if row["strategy"].startswith("Majority")]
    assert vote["accuracy"] == 0.5
    assert replay(found.recording, MajorityVote(3)).correct == [True, False]


def test_a_declined_reply_is_read_again_and_never_stored_as_an_answer(tmp_path):
    replies = ["I don't know.", "Answer: 1", "I cannot help with that."]
    voter = Voter(Scripted(replies), answer=Text(), strategy=MajorityVote(3))
    voter.ask_many([Question("Which?", id="q")], record=tmp_path / "run")
    assert recorded_classes(Recording.load(tmp_path / "run"), "q") == [0, 1, 0]
    last = json.loads((tmp_path / "run").read_text().splitlines()[-1])
    assert last["read"]["answers"] == [False, "1", False]
