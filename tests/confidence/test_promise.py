import random
import re

import numpy as np
import pytest
from scipy.stats import binom

from tests.support.labelled import labelled, simulated_recording
from tests.support.scripted import voting
from votive import (
    AdaptiveTemperature,
    BetaPosterior,
    Calibration,
    Cascade,
    EntropySelection,
    Lead,
    MajorityVote,
    Voter,
    VotiveError,
    WeightedVote,
)
from votive.analysis import replay
from votive.confidence.curve import Level
from votive.confidence.promise import safe_levels


def levels(*counts):
    return [Level(lead=1 - i / 100, right=r, wrong=w) for i, (r, w) in enumerate(counts)]


@pytest.mark.parametrize(("size", "rate"), [(50, 0.1), (300, 0.15), (200, 0.02), (50_000, 0.3)])
def test_the_first_test_is_the_exact_binomial_one(size, rate):
    most = int(binom.ppf(0.1, size, rate)) - 1
    assert safe_levels(levels((size - most, most)), rate) == 1
    assert safe_levels(levels((size - most - 1, most + 1)), rate) == 0


def test_nothing_past_a_failed_test_is_kept():
    assert safe_levels(levels((100, 0), (0, 30), (1000, 0)), 0.1) == 1


def test_a_narrow_pass_goes_on_but_is_not_the_threshold():
    assert 0.05 < binom.cdf(6, 110, 0.1) < 0.1
    assert safe_levels(levels((100, 0), (4, 6)), 0.1) == 1
    assert safe_levels(levels((100, 0), (4, 6), (50, 0)), 0.1) == 3


def test_a_few_very_clear_votes_do_not_end_the_sequence():
    assert safe_levels(levels((2, 1), (200, 2), (50, 50)), 0.1) == 2


@pytest.mark.parametrize(
    "error_rates",
    [
        np.full(20, 0.151),
        np.linspace(0.05, 0.5, 20),
        np.linspace(0.12, 0.2, 20),
        np.tile([0.02, 0.29], 10),
        np.linspace(0.2, 0.1, 20),
    ],
    ids=["flat", "steep", "shallow", "jagged", "reversed"],
)
def test_a_promise_is_false_at_most_one_time_in_ten(error_rates):
    rng = np.random.default_rng(0)
    true_error = error_rates.cumsum() / np.arange(1, 21)
    false = 0
    for _ in range(1000):
        sizes = rng.multinomial(300, [1 / 20] * 20)
        wrong = rng.binomial(sizes, error_rates)
        safe = safe_levels(levels(*zip(sizes - wrong, wrong, strict=True)), 0.15)
        false += safe > 0 and true_error[safe - 1] > 0.15
    assert false <= 100


def test_the_threshold_keeps_all_of_its_level_and_none_of_the_next():
    fitted = Calibration.fit(*labelled({16: (98, 2), 15: (95, 5), 14: (50, 50)}))
    threshold = fitted.threshold_for(0.1)
    assert fitted.probability(14, 2, 16) < threshold < fitted.probability(15, 1, 16)
    assert len(repr(threshold)) <= len("0.1234")
    assert fitted.promise(0.1) == pytest.approx((0.1, threshold, 2 / 3, 7 / 200))


def test_the_threshold_parts_levels_that_the_curve_hardly_does():
    fitted = Calibration.fit(*labelled({16: (99, 1), 15: (50, 50), 9: (400, 0)}))
    assert fitted.probability(16, 0, 16) - fitted.probability(15, 1, 16) < 0.001
    threshold = float(repr(fitted.threshold_for(0.1)))
    assert fitted.probability(15, 1, 16) < threshold < fitted.probability(16, 0, 16)


def test_votes_closer_than_any_labelled_one_are_not_answered():
    fitted = Calibration.fit(*labelled({16: (200, 3), 15: (100, 3)}))
    assert fitted.probability(14, 2, 16) < fitted.threshold_for(0.5)


def test_without_a_threshold_the_error_offers_a_rate_that_has_one():
    fitted = Calibration.fit(*labelled({16: (90, 10), 9: (50, 50)}))
    with pytest.raises(VotiveError, match=r"max_error=0\.15, which answers 50%"):
        fitted.threshold_for(0.05)
    assert fitted.promise(0.15) and not fitted.promise(0.14) and not fitted.promise(0)


@pytest.mark.parametrize("rate", [5, -0.1, "0.1", float("nan"), None])
def test_a_max_error_that_is_no_share_is_refused(rate):
    with pytest.raises(VotiveError, match=re.escape("a share such as 0.05")):
        Calibration.fit(*labelled({16: (90, 10)})).threshold_for(rate)


def test_asking_the_same_questions_again_promises_no_more():
    results, correct = labelled({16: (47, 3)})
    named = [result.model_copy(update={"id": str(i)}) for i, result in enumerate(results)]
    assert Calibration.fit(results * 10, correct * 10).promise(0.1)
    assert not Calibration.fit(named * 10, correct * 10).promise(0.1)


@pytest.mark.parametrize(
    ("strategy", "models"),
    [
        (MajorityVote(16, stop=Lead(3)), "x"),
        (MajorityVote(16, stop=BetaPosterior()), "x"),
        (AdaptiveTemperature(16, stop=Lead(4), step=0), "x"),
        (EntropySelection(6, stop=Lead(4)), "xy"),
        (Cascade(8), "xy"),
        (Cascade(8, stop=Lead(3)), "xy"),
        (WeightedVote({"x": 1, "y": 0.4}, 8, stop=Lead(3)), "xy"),
    ],
    ids=lambda value: getattr(value, "describe", lambda: value)(),
)
def test_a_deployed_voter_answers_just_the_votes_that_were_promised(strategy, models, tmp_path):
    recording = simulated_recording(120, models)
    results, correct = replay(recording, strategy)
    path = tmp_path / "c.json"
    Calibration.fit(results, correct).save(path)
    promises = (Calibration.load(path).promise(percent / 100) for percent in range(10, 60, 2))
    promise = next(filter(None, promises))
    assert promise.answered < 1

    deployed, _ = replay(
        recording, strategy, calibration=path, min_confidence=promise.min_confidence
    )
    answered = [pair for pair in zip(deployed, results, strict=True) if not pair[0].abstained]
    assert len(answered) == round(promise.answered * 120)
    assert all(new.samples == old.samples for new, old in answered)
    assert all(len(a.samples) <= len(b.samples) for a, b in zip(deployed, results, strict=True))


def test_a_stop_rule_waits_under_a_calibration_of_another_strategy():
    fitted = Calibration.fit(*labelled({16: (95, 5), 14: (80, 20), 9: (50, 50)})).for_any_setup()
    voter = Voter(voting("a", "m"), strategy=MajorityVote(16, stop=Lead(2)), calibration=fitted)
    result = voter.replace(min_confidence=fitted.probability(7, 0, 7)).ask("?")
    assert (result.answer, len(result.samples)) == ("a", 7)


def test_votes_that_waited_for_a_min_confidence_promise_nothing():
    strategy = MajorityVote(16, stop=Lead(3))
    results, _ = replay(simulated_recording(120), strategy, min_confidence=0.75)
    rng = random.Random(0)
    fitted = Calibration.fit(results, [rng.random() < 0.9 for _ in results])
    assert not fitted.knows(strategy.describe())
    with pytest.raises(VotiveError, match="waited for a min_confidence"):
        fitted.threshold_for(0.3)
