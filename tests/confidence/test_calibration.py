import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.labelled import counted, labelled
from tests.support.scripted import voting
from votive import Calibration, MajorityVote, Voter, VotiveError
from votive.errors import InputError
from votive.result import Evidence

GROUPS = {16: (95, 5), 14: (80, 20), 12: (65, 35), 9: (50, 50)}


@pytest.fixture(scope="module")
def calibration():
    return Calibration.fit(*labelled(GROUPS))


def test_probability_is_near_the_share_that_was_right(calibration):
    for votes, (right, _) in GROUPS.items():
        assert calibration.probability(votes, 16 - votes, 16) == pytest.approx(
            right / 100, abs=0.03
        )


def test_fit_recovers_the_curve_that_made_the_labels():
    groups = {}
    for votes in range(8, 17):
        odds = math.exp(-1) / (1 - (2 * votes - 16) / 18) ** 2
        right = round(1000 * odds / (1 + odds))
        groups[votes] = (right, 1000 - right)
    curve = Calibration.fit(*labelled(groups)).curve
    assert (curve.intercept, curve.slope) == pytest.approx((-1, 2), abs=0.02)


def test_votes_that_say_nothing_all_get_the_base_rate():
    fitted = Calibration.fit(*labelled({16: (60, 40), 9: (70, 30)}))
    assert fitted.probability(9, 7, 16) == pytest.approx(0.65, abs=0.01)
    assert fitted.probability(9, 7, 16) < fitted.probability(16, 0, 16) < 0.66


def test_perfectly_separated_labels_give_no_certainty():
    fitted = Calibration.fit(*labelled({16: (50, 0), 8: (0, 10)}))
    assert 0.9 < fitted.probability(16, 0, 16) <= 51 / 52 + 1e-6


def test_a_split_vote_is_doubted_where_all_labelled_votes_were_unanimous():
    fitted = Calibration.fit(*labelled({16: (90, 10)}))
    assert fitted.probability(16, 0, 16) == pytest.approx(0.9, abs=0.01)
    assert fitted.probability(8, 8, 16) < 0.6


def test_a_vote_clearer_than_any_labelled_one_gets_no_more_trust(calibration):
    assert calibration.probability(500, 0, 500) == calibration.probability(16, 0, 16)
    assert calibration.probability(4, 0, 4) < calibration.probability(16, 0, 16)


@given(st.integers(1, 60), st.integers(0, 60), st.integers(0, 60))
def test_one_more_vote_never_lowers_the_probability(calibration, votes, rival, others):
    samples = votes + rival + others
    before = calibration.probability(votes, rival, samples)
    assert 0 < before <= calibration.probability(votes + 1, rival, samples + 1) < 1


def test_a_voter_reports_the_calibrated_confidence(calibration):
    voter = Voter(voting("aaab", "m"), strategy=MajorityVote(16), calibration=calibration)
    result = pickle.loads(pickle.dumps(voter)).ask("?")
    assert (result.calibrated, result.warnings) == (True, ())
    assert result.confidence == pytest.approx(0.65, abs=0.03)


def test_a_min_confidence_above_all_labelled_votes_is_refused(calibration):
    with pytest.raises(VotiveError, match="never be reached"):
        Voter(voting("a"), strategy=MajorityVote(99), calibration=calibration, min_confidence=0.98)


@pytest.mark.parametrize("label", [False, True, None])
def test_abstentions_count_as_questions_but_not_as_answers(calibration, label):
    results, correct = labelled(GROUPS)
    abstentions = [
        counted(0, 0, 16, answer=None, abstained=True, abstain_reason="unreadable"),
        counted(16, 0, 16, answer=None, abstained=True, abstain_reason="not_in_context"),
        counted(8, 8, 16, answer=None, abstained=True, abstain_reason="low_confidence"),
        counted(0, 0, 0, models=(), answer=None, abstained=True, abstain_reason="no_sources"),
    ] * 100
    fitted = Calibration.fit(results + abstentions, correct + [label] * 400)
    assert fitted.curve == calibration.curve
    assert fitted.promise(0.2).answered == calibration.promise(0.2).answered / 2


def test_labels_may_be_numpy_or_numbers_and_results_an_iterator(calibration):
    results, correct = labelled(GROUPS)
    assert Calibration.fit(iter(results), np.array(correct)) == calibration
    assert Calibration.fit(results, map(int, correct)) == calibration


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        ({}, "there are 0"),
        ({16: (10, 9)}, "at least 20 answered questions, and there are 19"),
        ({16: (300, 0)}, "one-sided: 300 right and 0 wrong"),
        ({16: (2, 300)}, "one-sided: 2 right"),
    ],
)
def test_too_few_or_one_sided_labels_are_refused(groups, words):
    with pytest.raises(VotiveError, match=words):
        Calibration.fit(*labelled(groups))


@pytest.mark.parametrize("label", ["False", None, 0.5, 2, math.nan, np.array([1, 0])])
def test_a_label_that_is_not_true_or_false_is_refused(label):
    results, correct = labelled(GROUPS)
    with pytest.raises(VotiveError, match=r"correct\[399\] must be True or False"):
        Calibration.fit(results, [*correct[:-1], label])


def test_lists_that_do_not_pair_up_are_refused():
    results, correct = labelled(GROUPS)
    with pytest.raises(VotiveError, match="400 results but 399"):
        Calibration.fit(results, correct[1:])
    with pytest.raises(VotiveError, match=r"results\[0\] is not a Result"):
        Calibration.fit([TimeoutError(), *results[1:]], correct)
    with pytest.raises(VotiveError, match="correct must be a list"):
        Calibration.fit(results, dict(enumerate(correct)))


def test_results_of_two_voters_are_refused():
    results, correct = labelled(GROUPS)
    with pytest.raises(VotiveError, match=r"on m with .* on other"):
        Calibration.fit([*results, counted(16, 0, 16, models=["other"])], [*correct, True])


def test_it_survives_a_save_and_a_load(calibration, tmp_path):
    calibration.save(tmp_path / "c.json")
    assert Calibration.load(tmp_path / "c.json") == calibration


def test_a_file_of_format_1_opens():
    loaded = Calibration.load(Path(__file__).with_name("calibration_v1.json"))
    # A lead of 8/18 at intercept 0 and slope 1 is odds of 1.8.
    assert loaded.probability(12, 4, 16) == pytest.approx(1.8 / 2.8, abs=1e-4)
    assert loaded.threshold_for(0.15) == 0.9
    assert loaded.knows("MajorityVote(samples=16)")


def test_probability_takes_the_evidence_whole_or_as_three_counts(calibration):
    evidence = Evidence(votes=12, runner_up=4, samples=16)
    expected = calibration.probability(votes=12, runner_up=4, samples=16)
    assert calibration.probability(evidence) == expected
    for arguments in ((12,), (12, 4), (evidence, 4, 16)):
        with pytest.raises(InputError, match="all three"):
            calibration.probability(*arguments)
