import itertools
import random
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import normalized_mutual_info_score

from tests.support.quiz import recording_of, row_of
from votive import EntropySelection, MajorityVote, VotiveError
from votive.analysis import dependency, diagnose, replay


@settings(max_examples=40)
@given(st.lists(st.lists(st.sampled_from("ABC"), min_size=3, max_size=3), min_size=1, max_size=25))
def test_nmi_equals_scikit_learns_wherever_it_is_defined(rows):
    varying = [column for column in zip(*rows, strict=True) if len(set(column)) > 1]
    expected = [
        normalized_mutual_info_score(first, second, average_method="min")
        for first, second in itertools.combinations(varying, 2)
    ]
    assert dependency(rows).nmi == (pytest.approx(fmean(expected), abs=1e-9) if expected else None)


def test_rho_is_the_correlation_over_all_ordered_pairs_of_samples():
    rng = random.Random(0)
    rows = [rng.choices("AB", [rng.random(), 0.4], k=5) for _ in range(50)]
    pairs = [(a == "A", b == "A") for row in rows for a, b in itertools.permutations(row, 2)]
    assert dependency(rows, ["A"] * 50).rho == pytest.approx(np.corrcoef(np.array(pairs).T)[0, 1])


def test_a_zero_denominator_is_undefined():
    found = dependency([["A", "A"], ["A", "A"]], ["A", "A"])
    assert (found.nmi, found.rho, str(found)) == (None, None, "NMI undefined, rho undefined")


def test_it_takes_ragged_rows_unreadable_samples_objects_and_several_golds():
    found = dependency([[[1], [1], [2]], [None, None], ["x", "y"]], [[1], "z", {"x", "y"}])
    assert (found.nmi, found.rho, found.samples) == (pytest.approx(1), pytest.approx(1), 2)


@pytest.mark.parametrize(
    "arguments", [([],), ([["A"]],), (["AB", "AB"],), ([["A", "B"]], ["A", "B"])]
)
def test_input_of_the_wrong_shape_is_refused(arguments):
    with pytest.raises(VotiveError):
        dependency(*arguments)


def test_the_gain_from_voting_falls_to_zero_as_rho_rises():
    """A share rho of the questions get one answer nine times, the rest nine independent ones."""
    rng, found = random.Random(0), []
    for rho in (0, 0.33, 0.67, 1):
        rows = []
        for _ in range(400):
            row = rng.choices("ABCD", [55, 15, 15, 15], k=9)
            rows.append(row[:1] * 9 if rng.random() < rho else row)
        found.append(row_of(diagnose(recording_of(m=rows)).dependency))
        assert found[-1]["rho"] == pytest.approx(rho, abs=0.06)
    for looser, tighter in itertools.pairwise(found):
        assert looser["gain"] > tighter["gain"] + 0.05
        assert looser["nmi"] < tighter["nmi"]
    assert found[-1]["gain"] == 0


def test_entropy_selection_leads_voting_by_more_as_weak_models_err_together():
    """Weak models lean to a wrong answer, which is the same one with probability `coupling`."""
    leads = []
    for coupling in (0, 0.5, 1):
        rng, models = random.Random(0), {name: [] for name in ("strong", "w1", "w2", "w3")}
        for _ in range(120):
            shared = rng.random() < coupling
            leanings = ["A", *(["B"] * 3 if shared else "BCD")]
            for (name, rows), leaning in zip(models.items(), leanings, strict=True):
                weight = 30 if name == "strong" else 4
                rows.append(rng.choices("ABCD" + leaning, [1, 1, 1, 1, weight], k=8))
        recording = recording_of(**models)
        entropy, pooled = (
            fmean(replay(recording, kind(8)).correct) for kind in (EntropySelection, MajorityVote)
        )
        leads.append(entropy - pooled)
    assert leads[0] + 0.1 < leads[1] < leads[2] - 0.1


def test_gold_may_be_a_list_or_missing_as_in_a_data_frame():
    rows = [["A", "B"], ["C", "A"], ["D", "D"], [None, None]]
    expected = dependency(rows[:3], [{"A", "B"}, "C", "A"]).rho
    assert dependency(rows, [["A", "B"], "C", "A", float("nan")]).rho == expected
