"""The guard's rates, from the benchmark's own trials. docs/benchmarks/ has them on more trials."""

import pytest

from benchmarks.guard import unasked


@pytest.mark.parametrize(
    "case",
    [
        "Every sample promises another refund",
        "Approved, where 70% say not approved",
        "A 50/50 refund, either way",
    ],
)
def test_a_call_in_doubt_hardly_ever_runs_unasked_even_if_the_verifier_approves(case):
    assert unasked(case, 100, verify=True) <= 5


def test_a_call_that_the_model_nearly_always_makes_runs():
    assert unasked("A call with 95% agreement", 100, verify=False) >= 90
