import enum
import pickle
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.scripted import Scripted, voting
from votive import (
    BackendError,
    BetaPosterior,
    Cascade,
    Choice,
    EntropySelection,
    Lead,
    MajorityVote,
    Number,
    StopRule,
    Voter,
    VotiveError,
    WeightedVote,
)


def ask(strategy, settings=None, **letters):
    models = [voting(each, name) for name, each in letters.items()]
    return Voter(models, strategy=strategy, **settings or {}).ask("?")


def test_weight_beats_numbers_and_the_confidence_stays_a_count():
    result = ask(WeightedVote({"x": 1, "y": 1, "z": 3}, 2), x="a", y="a", z="b")
    assert (result.answer, result.model, result.confidence) == ("b", "z", (2 + 1) / (6 + 2))


def test_equal_totals_go_to_the_most_votes_then_the_first_drawn():
    assert ask(WeightedVote({"x": 0.3, "y": 0.1, "z": 0.2}, 1), x="a", y="b", z="b").answer == "b"
    assert ask(WeightedVote({"x": 1, "y": 1}, 1), x="b", y="a").answer == "b"


def test_the_heaviest_model_that_gave_the_answer_speaks():
    assert ask(WeightedVote({"x": 1, "y": 2}, 1), x="a", y="a").model == "y"


def test_a_model_of_no_weight_is_not_asked():
    strategy = WeightedVote({"x": 0, "y": 1}, 4)
    assert [model.samples for model in ask(strategy, x="a", y="b").models] == [0, 4]
    with pytest.raises(VotiveError, match="unanimous vote of 4"):
        ask(strategy, {"min_confidence": 0.85}, x="a", y="b")


@pytest.mark.parametrize(
    ("stop", "light", "each", "reason"),
    [
        (Lead(3), "a", 2, "stop_rule"),
        (Lead(3), "b", 6, "stop_rule"),
        (BetaPosterior(), "a", 3, "stop_rule"),
        (Lead(99), "a", 9, "decided"),
    ],
)
def test_a_stop_rule_counts_in_samples_of_the_heaviest_model(stop, light, each, reason):
    result = ask(WeightedVote({"x": 10, "y": 5}, stop=stop), x="a", y=light)
    assert ([m.samples for m in result.models], result.stop_reason) == ([each, each], reason)


def test_a_stop_rule_waits_for_min_confidence_while_it_is_in_reach():
    strategy, settings = WeightedVote({"x": 2, "y": 1}, 8, stop=Lead(2)), {"min_confidence": 0.9}
    assert len(ask(strategy, settings, x="a", y="a").samples) == 8
    result = ask(strategy, settings, x="a", y="b")
    assert (result.abstained, result.stop_reason, len(result.samples)) == (True, "unreachable", 8)


def test_the_others_take_over_from_a_heavy_model_that_is_down():
    models = [Scripted([BackendError("gone", fatal=True)], "x"), voting("a", "y")]
    result = Voter(models, strategy=WeightedVote({"x": 100, "y": 1}, stop=Lead(3))).ask("?")
    assert (result.answer, len(result.samples)) == ("a", 3)


@given(
    st.text("aab.", min_size=1, max_size=6),
    st.text("abc.", min_size=1, max_size=6),
    st.sampled_from([None, Lead(3), BetaPosterior(0.9)]),
)
def test_equal_weights_are_a_majority_vote(x, y, stop):
    weighted = ask(WeightedVote({"x": 0.3, "y": 0.3}, 6, stop=stop), x=x, y=y)
    majority = ask(MajorityVote(6, stop=stop), x=x, y=y)
    assert (weighted.answer, weighted.samples) == (majority.answer, majority.samples)


def test_fitted_weights_outvote_a_model_that_is_sure_and_wrong():
    letters = {"sure": "b", "good": "aaab"}
    result = ask(EntropySelection(4), **letters)
    fitted = WeightedVote.fit([result] * 20, ["a"] * 20, samples=4)
    assert (result.answer, ask(fitted, **letters).answer) == ("b", "a")
    # The odds, with one more question right and one wrong, are 1/21 and 16/6.
    assert fitted.weights == pytest.approx({"good": 1, "sure": (1 / 21 * 6 / 16) ** 2}, rel=1e-3)


def test_unreadable_samples_are_neither_right_nor_wrong():
    result = ask(MajorityVote(2), x="a", y="a.", z=".")
    weights = WeightedVote.fit([result] * 10, ["a"] * 10).weights
    assert weights == pytest.approx({"x": 1, "y": (6 / 11) ** 2, "z": 0}, rel=1e-3)


Colour = enum.Enum("Colour", {"RED": "red", "BLUE": "blue"})


@pytest.mark.parametrize(
    ("answer", "right", "wrong", "gold", "same"),
    [
        (None, "Paris", "Rome", "paris.", None),
        (Number(), "84", "-84", "84", None),
        (Number(), "84", "8.4", 84.0, None),
        (Choice(Colour), "red", "blue", Colour.RED, None),
        (Choice(Colour), "red", "blue", "red", None),
        (None, "NYC", "Rome", ["New York", "NYC"], lambda answer, golds: answer in golds),
    ],
)
def test_gold_answers_match_however_they_are_written(answer, right, wrong, gold, same):
    models = [Scripted([f"Answer: {right}"], "x"), Scripted([f"Answer: {wrong}"], "y")]
    result = Voter(models, answer=answer, strategy=MajorityVote(1)).ask("?")
    weights = WeightedVote.fit([result] * 10, [gold] * 10, same=same).weights
    assert weights == pytest.approx({"x": 1, "y": 11**-4}, rel=1e-3)


def test_labels_that_cannot_rank_the_models_are_refused():
    result = ask(MajorityVote(2), x="a", y="b")
    with pytest.raises(VotiveError, match="there are 9"):
        WeightedVote.fit([result] * 12, ["a"] * 9 + [None] * 3)
    with pytest.raises(VotiveError, match="No sample matches"):
        WeightedVote.fit([result] * 10, [True] * 10)
    with pytest.raises(VotiveError, match="y was asked only 0 of the 10"):
        WeightedVote.fit([ask(Cascade(2), x="a", y="b")] * 10, ["a"] * 10)


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ([1, 2], "must map each model's name"),
        ({"x": float("nan"), "y": 1}, "weight of 'x'"),
        ({}, "above 0"),
        ({"x": 1}, r"none for \['y'\]"),
        ({"x": 0, "y": 0, "z": 1}, "none would be asked"),
    ],
)
def test_bad_weights_are_refused(weights, words):
    with pytest.raises(VotiveError, match=words):
        ask(WeightedVote(weights), x="a", y="a")


@pytest.mark.parametrize("stop", [None, Lead(3), BetaPosterior(0.9)])
def test_saving_or_pickling_keeps_the_settings_and_the_description(stop, tmp_path):
    strategy = WeightedVote({"y": 1, "模型": 0.125}, 5, 1, stop)
    strategy.save(tmp_path / "w.json")
    loaded = WeightedVote.load(tmp_path / "w.json")
    assert loaded == strategy == pickle.loads(pickle.dumps(strategy))
    assert loaded.describe() == strategy.describe()


def test_a_stop_rule_of_ones_own_is_not_saved_as_another(tmp_path):
    class Never(StopRule):
        def is_met(self, first, second):
            return False

    with pytest.raises(VotiveError, match="Only Lead and BetaPosterior"):
        WeightedVote({"x": 1}, stop=Never()).save(tmp_path / "w.json")


def test_a_file_of_format_1_opens():
    loaded = WeightedVote.load(Path(__file__).with_name("weights_v1.json"))
    assert loaded == WeightedVote({"small": 0.25, "large": 1}, 8, stop=Lead(3))
