import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.scripted import Scripted, voting
from votive import BackendError, Batch, Choice, EntropySelection, MajorityVote, Sample, Voter

COLOURS = Choice(["red", "green", "blue", "grey"])


def ask(*letters, strategy=None, **arguments):
    models = [voting(row, f"m{index}") for index, row in enumerate(letters)]
    return Voter(models, strategy=strategy or EntropySelection(16)).ask("Which?", **arguments)


@given(st.text("xyz.", min_size=1, max_size=12))
def test_with_one_model_it_is_a_majority_vote(letters):
    selected = ask(letters, strategy=EntropySelection(len(letters)))
    voted = ask(letters, strategy=MajorityVote(len(letters)))
    assert (selected.candidates, selected.confidence) == (voted.candidates, voted.confidence)


def test_one_sure_model_beats_three_unsure_ones_whose_majority_is_wrong():
    rows = ("yyyz", "yyzu", "x", "yyyu")
    assert ask(*rows, strategy=MajorityVote(16)).answer == "y"
    result = ask(*rows)
    assert (result.answer, result.model) == ("x", "m2")
    assert [(c.answer, c.votes) for c in result.candidates[:2]] == [("x", 16), ("y", 32)]
    assert result.confidence == pytest.approx(17 / 66)


@pytest.mark.parametrize(
    ("letters", "entropy"), [("x", 0), ("xxxy", 0.203), ("x" + "." * 15, 1), (".", 1)]
)
def test_entropy_of_open_answers(letters, entropy):
    assert ask(letters).models[0].entropy == pytest.approx(entropy, abs=5e-4)


def test_with_options_an_unreadable_sample_is_spread_over_them():
    expected = -(0.625 * math.log(0.625) + 3 * 0.125 * math.log(0.125)) / math.log(4)
    assert ask("A.", answer=COLOURS).models[0].entropy == pytest.approx(expected)


def test_one_readable_sample_does_not_look_certain():
    assert ask("x" + "." * 15, "yyyz").answer == "y"


def test_one_sample_that_survived_failed_requests_does_not_look_certain():
    flaky = Scripted(["Answer: x"] + [BackendError("lost")] * 15, "flaky")
    result = Voter([flaky, voting("yyyz")], strategy=EntropySelection()).ask("Which?")
    assert result.answer == "y"
    assert (result.models[0].lost, result.models[0].entropy) == (15, 1)


def test_equal_entropies_go_to_the_most_votes_over_all_models():
    assert ask("x", "y", "yyz").answer == "y"
    assert ask("x", "y").answer == "x"


class Scoring(Scripted):
    supports = frozenset({"options"})

    def draw(self, opened, draw):
        if not opened.options:
            return super().draw(opened, draw)
        return Batch([Sample(text="", probabilities=self.scores)])


def by_probabilities(*models):
    strategy = EntropySelection(16, probabilities=True)
    return Voter(list(models), strategy=strategy, answer=COLOURS).ask("Which?")


def test_option_probabilities_take_one_request_per_model():
    unsure = Scoring([], "unsure", scores={"A": 0.5, "B": 0.25, "C": 0.25})
    sure = Scoring([], "sure", scores={"A": 0.125, "B": 0.875})
    result = by_probabilities(unsure, sure)
    assert (result.answer, result.model, result.usage.requests) == ("green", "sure", 2)
    assert result.confidence == pytest.approx((4 + 14 + 1) / (32 + 2))
    assert not result.warnings


def test_probability_that_falls_on_no_option_counts_against_the_model():
    evasive = Scoring([], "evasive", scores={"A": 0.01})
    assert by_probabilities(evasive, Scoring([], scores={"B": 0.6, "C": 0.4})).answer == "green"


def test_a_model_without_probabilities_is_sampled_instead():
    result = by_probabilities(
        Scoring([], "scores", scores={"A": 0.6, "B": 0.4}),
        Scoring(["Answer: C"], "no logprobs", scores=None),
        voting("CD", "plain"),
    )
    assert [model.samples for model in result.models] == [1, 16, 16]
    assert result.answer == "blue"
    assert [warning.code for warning in result.warnings] == ["no_probabilities"]


def test_by_default_a_majority_beats_one_model_that_is_sure_and_wrong():
    def panel():
        return [voting("y"), voting("zxxxxx"), voting("wxxxxx"), voting("vxxxxx")]

    result = Voter(panel()).ask("Which?")
    assert (result.answer, result.stop_reason) == ("x", "stop_rule")
    assert result.model != "scripted"
    assert Voter(panel(), strategy=EntropySelection()).ask("Which?").answer == "y"


def test_without_a_majority_the_surest_model_still_decides():
    strategy = EntropySelection(4, majority_wins=True)
    half = [voting("y"), voting("xxxz"), voting("xxxw")]
    assert Voter(half, strategy=strategy).ask("Which?").answer == "y"
