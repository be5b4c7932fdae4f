"""A calibration is applied only to the setup that it was fitted on."""

import pydantic
import pytest

from tests.support.labelled import labelled
from tests.support.mixes import tool
from tests.support.scripted import Scripted, voting
from votive import (
    BackendError,
    Calibration,
    Cascade,
    Choice,
    ConfigError,
    EntropySelection,
    MajorityVote,
    Number,
    Question,
    Result,
    Structured,
    Voter,
)
from votive.analysis import replay
from votive.chat.arguments import build_voter
from votive.chat.call import ChatCall

COLOURS = Choice(["red", "blue"])
LABELS = [True] * 27 + [False] * 3
GROUPS = {16: (95, 5), 9: (50, 50)}


class Tuned(Scripted):
    sampling = {"top_p": 0.5, "reasoning_effort": "low"}  # noqa: RUF012


def base(**changes):
    settings = {"answer": COLOURS, "strategy": MajorityVote(4), "task": "Name the colour."}
    return Voter(**{"models": voting("A", "m")} | settings | changes)


def calibrated(voter, questions=("Which?",) * 30):
    fitted = Calibration.fit([voter.ask(question) for question in questions], LABELS)
    return voter.replace(calibration=fitted, min_confidence=0.6)


@pytest.fixture(scope="module")
def voter():
    return calibrated(base())


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"models": voting("A", "other")}, "models were m, not other"),
        ({"models": Tuned(["Answer: A"], "m")}, "sampling settings changed"),
        ({"strategy": MajorityVote(8)}, r"not MajorityVote\(samples=8\)"),
        ({"task": "Name the shade."}, "task or examples changed"),
        ({"system": "Be brief."}, "task or examples changed"),
        ({"examples": [("Sky?", "blue")]}, "task or examples changed"),
        ({"reasoning": False}, "reasoning was on, not off"),
        ({"max_tokens": 20}, "reasoning was on, not off"),
        ({"answer": Number()}, "answer type was Choice, not Number"),
        ({"answer": None}, "answer type was Choice"),
        ({"answer": Choice(["red", "green"])}, "options or schema changed"),
        ({"answer": Choice(["red", "blue"], instruction="Guess.")}, "settings changed"),
        ({"verify": True}, "verifier was none, not m"),
    ],
)
def test_a_voter_with_another_setup_is_refused(voter, changes, words, tmp_path):
    voter.settings["calibration"].save(path := tmp_path / "calibration.json")
    assert "colour" not in path.read_text()
    with pytest.raises(ConfigError, match=f"{words}.*for_any_setup"):
        base(calibration=path, **changes)


def test_what_changes_no_odds_may_change(voter):
    other = voter.replace(seed=1, timeout=60, max_tokens=500, answer=Choice(["red", "blue"]))
    result = other.ask("Another?")
    assert (result.answer, result.calibrated, result.warnings) == ("red", True, ())


def test_a_calibration_can_be_reused_on_purpose(voter):
    reused = voter.settings["calibration"].for_any_setup()
    result = base(task="Name the shade.", calibration=reused).ask("Which?")
    assert (result.calibrated, result.confidence) == (True, voter.ask("Which?").confidence)
    assert [warning.code for warning in result.warnings] == ["calibration_mismatch"]


@pytest.mark.parametrize(
    ("question", "settings"),
    [
        (Question("Which?", answer=Choice(["red", "green"])), {}),
        (Question("Which?", context=["It is red."]), {}),
        (Question("Which?", tools=[tool("look", "Look it up.")]), {}),
        (Question([("system", "Be brief."), ("user", "Which?")]), {}),
        (Question("Which?"), {"max_tokens": 20}),
    ],
    ids=["options", "passages", "tools", "system message", "no room to reason"],
)
def test_a_question_of_another_kind_is_uncalibrated_and_passes_no_threshold(
    voter, question, settings
):
    result = ChatCall.build(voter, question, settings).ask().result
    assert (result.abstain_reason, result.calibrated) == ("uncalibrated", False)
    assert (result.confidence, result.warnings[-1].code) == (5 / 6, "calibration_mismatch")
    open_ended = ChatCall.build(voter.replace(min_confidence=None), question, settings)
    assert open_ended.ask().result.answer == "red"


def test_questions_that_each_bring_their_options_are_one_kind():
    def question(n):
        return Question("Which?", answer=Choice([f"red {n}", f"blue {n}"]))

    voter = calibrated(base(answer=None), map(question, range(30)))
    result = voter.ask(question(99))
    assert (result.answer, result.calibrated, result.warnings) == ("red 99", True, ())
    assert not voter.ask("How many?", answer=Number()).calibrated


def test_a_few_sets_of_options_are_each_kept():
    sets = [COLOURS, Choice(["yes", "no"]), Choice(["up", "down"])]
    voter = calibrated(base(), [Question("Which?", answer=each) for each in sets[:2]] * 15)
    assert [voter.ask("Which?", answer=each).calibrated for each in sets] == [True, True, False]


def test_a_panel_that_lacks_a_model_is_not_calibrated():
    voter = calibrated(base(models=[voting("A", "m"), voting("A", "n")]))
    result = voter.replace(models=[voting("A", "m"), Scripted([BackendError("gone")], "n")]).ask(
        "?"
    )
    assert (result.abstain_reason, result.confidence) == ("uncalibrated", 5 / 10)


def test_a_calibration_from_a_replay_or_from_saved_results_holds_live(tmp_path):
    voter = base(models=Tuned(["Answer: A"], "m"), reasoning=False, examples=[("Sky?", "blue")])
    questions = [[("system", "Be brief."), ("user", f"Which is {n}?")] for n in range(30)]
    live = voter.ask_many(questions, record=tmp_path / "run.jsonl")
    saved = [Result.model_validate_json(r.model_dump_json(exclude={"samples"})) for r in live]
    for results in (replay(tmp_path / "run.jsonl", voter.strategy).results, saved):
        fitted = voter.replace(calibration=Calibration.fit(results, LABELS))
        assert fitted.ask(questions[0]).calibrated
        assert not fitted.ask("Which?").calibrated


def test_the_order_of_the_models_matters_only_to_a_cascade():
    def build(strategy):
        fitted = Calibration.fit(*labelled(GROUPS, models="xy", strategy=strategy.describe()))
        return Voter([voting("a", "y"), voting("a", "x")], strategy=strategy, calibration=fitted)

    assert build(MajorityVote()).ask("Which?").calibrated
    with pytest.raises(ConfigError, match="models were x, y, not y, x"):
        build(Cascade())


def test_a_calibration_of_the_earlier_default_for_a_panel_keeps_that_strategy():
    earlier = EntropySelection()
    fitted = Calibration.fit(*labelled(GROUPS, models="xy", strategy=earlier.describe()))
    assert Voter([voting("a", "x"), voting("a", "y")], calibration=fitted).strategy == earlier


def test_a_question_that_was_not_asked_says_nothing_of_the_setup():
    results = [base().ask("Which?", context=[]), *[base().ask("Which?")] * 30]
    with pytest.raises(ConfigError, match="reasoning was on"):
        base(reasoning=False, calibration=Calibration.fit(results, [None, *LABELS]))


def test_a_calibration_on_the_replies_of_a_drop_in_holds_for_that_drop_in():
    def chat(**options):
        return build_voter(voting("A", "m"), options, wrap=lambda model: model, drop_in=True)

    fitted = Calibration.fit([chat().ask("Which?")] * 30, LABELS)
    assert chat(calibration=fitted).ask("Which?").calibrated
    with pytest.raises(ConfigError, match="answer type was WholeReply"):
        chat(calibration=fitted, answer=Number())


def test_a_pydantic_class_is_known_by_its_fields():
    def invoice(**fields):
        return Structured(pydantic.create_model("Invoice", **fields))

    voter = calibrated(base(models=Scripted(['{"total": 1}']), answer=invoice(total=int)))
    assert voter.replace(answer=invoice(total=int)).ask("Which?").calibrated
    with pytest.raises(ConfigError, match="schema changed"):
        voter.replace(answer=invoice(total=int, tax=int))
