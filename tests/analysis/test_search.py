import random
from statistics import fmean

import pytest

from tests.support.quiz import OPTIONS, Adder, recording_of, row_of, sums
from tests.support.scripted import Scripted
from votive import (
    ConfigError,
    FunctionBackend,
    Lead,
    MajorityVote,
    Number,
    Price,
    RoutedVote,
    Semantic,
    Voter,
    VotiveError,
)
from votive.analysis import Example, compare, diagnose, evaluate, replay
from votive.analysis.graded import GradedRecording
from votive.analysis.search import searches_of

SURE, LOST, WRONG = "AAAAAA", "BCDBCD", "BBBBBB"


def specialists():
    """Two models each know half, and show it. A third is always sure, and mostly wrong."""
    return recording_of(
        loud=[SURE if n % 5 == 0 else WRONG for n in range(60)],
        odd=[SURE if n % 2 else LOST for n in range(60)],
        even=[LOST if n % 2 else SURE for n in range(60)],
    )


def test_dropping_an_overconfident_model_is_found_and_recommended():
    found = compare(specialists())
    assert row_of(found.subsets, models="all")["entropy"] == pytest.approx(0.2)
    assert found.subsets.rows[0] == row_of(found.subsets, models="odd, even", entropy=1)
    assert row_of(found.subsets, models="odd, even")["best_model"] == 0.5
    advice = found.recommendation
    assert (advice.verdict, advice.models, advice.accuracy) == ("vote", "odd, even", 1)
    (row,) = filter(advice.is_row, found.strategies.rows)
    setup = advice.setup
    results, correct = replay(found.recording, setup.strategy, models=setup.models)
    assert (fmean(correct), fmean(len(r.samples) for r in results)) == (1, row["samples"])


def test_a_model_can_be_left_out():
    found = compare(specialists(), models=["even", "loud"])
    assert found.recording.models == ["even", "loud"]
    assert not [row for row in found.strategies.rows if "odd" in row["models"]]
    with pytest.raises(VotiveError, match="no model 'third'"):
        compare(specialists(), models=["third"])


def test_the_figure_for_the_choice_is_not_inflated_by_choosing():
    """Every setup of models that toss a coin is right half the time."""
    rng, best, expected = random.Random(0), [], []
    for _ in range(16):
        models = {name: [rng.choice("AB") * 2 for _ in range(30)] for name in "wxyz"}
        found = compare(recording_of(**models))
        best.append(next(filter(found.recommendation.is_row, found.strategies.rows))["accuracy"])
        expected.append(found.recommendation.accuracy)
    assert fmean(best) > 0.57
    assert fmean(expected) == pytest.approx(0.5, abs=0.045)


def test_weights_are_scored_on_questions_that_they_were_not_fitted_to():
    """Each model is right on a half, so the better one in the other folds is the worse in this."""
    found = compare(recording_of(a=["AA", "BB"] * 20, b=["CC", "AA"] * 20))
    assert row_of(found.strategies, strategy="WeightedVote(fitted, samples=2)")["accuracy"] < 0.5


def priced(**skills):
    models = [
        Adder(name, skill, price=Price(price, price)) for name, (skill, price) in skills.items()
    ]
    return Voter(models, answer=Number())


def test_of_two_equal_models_the_cheaper_is_recommended_in_dollars():
    found = evaluate(priced(dear=(0.8, 50), cheap=(0.8, 1)), sums(50), samples=8)
    one = row_of(found.strategies, strategy="one sample", models="dear")
    assert one["cost"] == pytest.approx(12 * 50e-6)
    assert found.recommendation.models == "cheap"
    assert "per 1,000 questions against $0." in found.recommendation.text
    cascades = [row for row in found.strategies.rows if row["strategy"].startswith("Cascade")]
    assert [row["models"] for row in cascades] == ["cheap, dear"]


@pytest.mark.parametrize(("questions", "models"), [(100, "cheap"), (12, "dear")])
def test_a_cheap_models_vote_replaces_a_dear_sample_once_it_is_shown_to_match(questions, models):
    voter = priced(dear=(1, 50), cheap=(0.85, 1))
    found = evaluate(voter, sums(questions), samples=8).recommendation
    assert found.models.startswith(models)
    assert found.text.startswith("Vote, to save money.") == (models == "cheap")


def test_a_routed_row_has_the_weights_that_fit_gives():
    found = evaluate(priced(weak=(0.3, 1), good=(0.8, 2)), sums(30), samples=4)
    results, _ = replay(found.recording, MajorityVote(4))
    fitted = RoutedVote.fit(results, range(1, 31), samples=4, stop=Lead(2))
    graded = GradedRecording(found.recording)
    (search,) = searches_of(graded)
    assert fitted in [run.setup.strategy for run in search.listed()]


def test_prices_can_be_given_later_and_a_missing_one_is_named():
    found = evaluate(Voter([Adder("a"), Adder("b")], answer=Number()), sums(3), samples=2)
    assert {row["cost"] for row in found.strategies.rows} == {None}
    part = compare(found.recording, prices={"a": Price(1, 2)})
    assert row_of(part.strategies, strategy="one sample", models="a")["cost"] == 14e-6
    assert any("The price of b is not known" in note for note in part.notes)
    assert any("need 25 gold answers" in note for note in part.notes)


def test_more_than_six_models_are_searched_without_every_subset():
    models = {f"m{n}": ["AA" if q % 8 < n else "BB" for q in range(32)] for n in range(8)}
    found = compare(recording_of(**models))
    # All 57 of the best six, the eight that leave one out, and the whole set.
    assert len(found.subsets.rows) == 57 + 8 + 1


def test_max_error_chooses_a_vote_that_adds_no_accuracy():
    recording = recording_of(m=["AAAAAA", "AAAAAA", "AAAAAA", "BCDBCD"] * 40)
    assert compare(recording).recommendation.verdict == "dont_vote"
    found = compare(recording, max_error=0.05)
    advice = found.recommendation
    assert (advice.verdict, advice.answered, advice.accuracy) == ("vote", 0.75, 1)
    assert advice.strategy == "MajorityVote(samples=6, stop=Lead(2))"
    assert row_of(found.strategies, strategy="one sample")["answered"] == 0
    steps = [row for row in found.coverage.rows if row["strategy"] == "MajorityVote(samples=6)"]
    assert [(row["answered"], row["error"]) for row in steps] == [(0.75, 0), (1, 0.25)]


def test_a_rate_that_could_only_be_aimed_at_is_not_recommended():
    # Thirty right answers are within 5%, but would be seen a fifth of the time at that very rate.
    recording = recording_of(m=["AAAAAA", "AAAAAA", "AAAAAA", "BCDBCD"] * 10)
    advice = compare(recording, max_error=0.05).recommendation
    assert advice.answered is None
    assert advice.summary[1] == "No setup can promise at most 5% errors on these questions."


def test_a_rate_that_nothing_reaches_is_said_so():
    found = diagnose(recording_of(m=["AAAA", "BBBB"] * 20), max_error=0.05).recommendation
    assert (found.answered, "No setup is shown" in found.text) == (None, True)


def test_setups_that_were_not_run_live_are_charged_for_the_judge():
    judge = FunctionBackend(lambda messages, temperature: "[]", "judge", price=Price(1000, 1000))
    replies = ["Answer: a car", "Answer: an automobile"]
    models = [Scripted(replies, name, price=Price(0, 0)) for name in "ab"]
    found = evaluate(Voter(models, answer=Semantic(judge)), ["What came?"], samples=3)
    cheap = row_of(found.strategies, strategy="MajorityVote(samples=3, stop=Lead(2))", models="a")
    assert cheap["cost"] > row_of(found.strategies, strategy="one sample", models="a")["cost"] == 0
    assert any("the judge's cost is the mean" in note for note in found.notes)


def test_the_code_and_the_voter_keep_the_whole_prompt():
    model = FunctionBackend(lambda messages, temperature: "Answer: A")
    prompt = {"system": 'Say "Voter(" and\nNumber().', "task": "Trié.", "examples": [("x", "B")]}
    voter = Voter(model, answer=OPTIONS, max_tokens=9, min_confidence=0.6, **prompt)
    found = evaluate(voter, [Example("Which?", "A")], samples=2)
    exec(found.recommendation.code, names := {"model": model})
    assert "Number" not in names
    for built in (names["voter"], found.voter(voter)):
        assert built.request("Next?") == voter.request("Next?")
        assert (built.strategy, built.settings["min_confidence"]) == (MajorityVote(1), None)
    with pytest.raises(ConfigError, match="Give the Voter that was evaluated"):
        found.voter(Voter(Adder()))
