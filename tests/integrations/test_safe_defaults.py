"""The cases of `benchmarks.safe_defaults`, on a few seeds."""

import pytest

from benchmarks.safe_defaults import ENTRY_POINTS, ROWS, bad_outcomes, plain

TRIALS = 6


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("name", ROWS)
def test_a_bad_outcome_is_no_more_frequent_than_from_a_plain_call(name, entry_point):
    row = ROWS[name]
    # With no answer type, a drop-in falls back on the reply that a plain call would give.
    most = 0 if "answer" in row.settings else bad_outcomes(row, plain, TRIALS)
    assert bad_outcomes(row, entry_point, TRIALS) <= most
