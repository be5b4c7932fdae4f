"""A model that is down counts against the confidence, as far as the strategy relied on it."""

import pytest

from tests.support.scripted import Scripted, voting
from votive import BackendError, Cascade, EntropySelection, MajorityVote, Voter, WeightedVote


def down(name="down", fatal=True):
    return Scripted([BackendError("gone", fatal=fatal)], name)


@pytest.mark.parametrize("fatal", [True, False])
@pytest.mark.parametrize("strategy", [MajorityVote(16), EntropySelection()], ids=repr)
def test_one_model_of_three_is_not_a_unanimous_panel(strategy, fatal):
    models = [voting("x"), down(fatal=fatal), down(fatal=fatal)]
    result = Voter(models, strategy=strategy).ask("Which?")
    assert (result.answer, result.confidence) == ("x", 17 / 50)


@pytest.mark.parametrize(("weight", "samples"), [(0, 8), (0.25, 10), (1, 16), (5, 16)])
def test_a_model_is_missed_by_its_weight(weight, samples):
    strategy = WeightedVote({"up": 1, "down": weight}, samples=8)
    result = Voter([voting("x", "up"), down()], strategy=strategy).ask("Which?")
    assert result.confidence == 9 / (samples + 2)


def test_a_cascade_misses_only_a_model_that_it_needed():
    def confidence(*models):
        return Voter(list(models), strategy=Cascade(8)).ask("Which?").confidence

    assert confidence(down(), voting("x")) == confidence(voting("x"), down()) == 9 / 10
    assert confidence(voting("xxxy"), down()) == 7 / 18
