"""A calibration of format 1 or 2 holds no setup, and is checked on what it does hold."""

import json
from pathlib import Path

import pytest

from tests.support.mixes import tool
from tests.support.scripted import Scripted
from votive import (
    Calibration,
    Choice,
    ConfigError,
    MajorityVote,
    Number,
    Question,
    Structured,
    Voter,
)

RELEASED = Path(__file__).parents[1] / "released" / "data"
# Both were fitted on numbers. Only the second has a curve that shows the answers to be open.
FORMAT_1, FORMAT_2 = (RELEASED / version / "calibration.json" for version in ("0.1.0", "0.2.0"))
BOTH = pytest.mark.parametrize("path", [FORMAT_1, FORMAT_2], ids=["format 1", "format 2"])
DIGITS = Choice(["6", "7"], letters=False)
TOOLS = Question("How many?", tools=[tool("look", "Look it up.")])
OBJECT = Question("How many?", answer=Structured({"type": "object"}))


def asked(calibration, question, **settings):
    model = Scripted(['{"n": 6}' if question is OBJECT else "Answer: 6"], "counting")
    voter = Voter(
        model, strategy=MajorityVote(7), calibration=calibration, min_confidence=0.5, **settings
    )
    return voter.ask(question)


@BOTH
@pytest.mark.parametrize("answer", [Number(), None])
def test_it_holds_for_the_type_that_the_voter_or_else_the_question_names(path, answer):
    result = asked(path, Question("How many?", answer=Number()), answer=answer)
    assert (result.answer, result.calibrated, result.warnings) == (6, True, ())
    assert result.confidence == Calibration.load(path).probability(7, 0, 7)


@BOTH
@pytest.mark.parametrize(
    ("question", "answer"),
    [
        (TOOLS, Number()),
        (TOOLS, None),
        (OBJECT, Number()),
        (OBJECT, None),
        (Question("How many?", answer=DIGITS), Number()),
    ],
)
def test_tools_or_another_type_pass_its_threshold_only_on_purpose(path, question, answer):
    result = asked(path, question, answer=answer)
    assert (result.abstain_reason, result.calibrated) == ("uncalibrated", False)
    assert result.confidence == 8 / 9
    reused = asked(Calibration.load(path).for_any_setup(), question, answer=answer)
    assert (reused.abstained, reused.calibrated) == (False, True)


def test_a_curve_for_open_answers_is_not_applied_to_options():
    assert asked(FORMAT_2, Question("Which?", answer=DIGITS)).abstain_reason == "uncalibrated"
    with pytest.raises(ConfigError, match=r"had open answers.*for_any_setup"):
        asked(FORMAT_2, "Which?", answer=DIGITS)


def test_a_curve_for_options_is_not_applied_to_open_answers(tmp_path):
    fields = json.loads(FORMAT_2.read_text())
    fields["curve"]["per_log_sample"] = -0.205  # as 0.2.0 wrote for multiple choice
    (path := tmp_path / "choices.json").write_text(json.dumps(fields))
    assert asked(path, "Which?", answer=DIGITS).calibrated
    assert asked(path, Question("How many?", answer=Number())).abstain_reason == "uncalibrated"
