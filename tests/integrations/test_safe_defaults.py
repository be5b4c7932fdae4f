"""The cases of `benchmarks.safe_defaults`, on a few seeds."""

import pytest

from benchmarks.safe_defaults import CUT_OFF, ENTRY_POINTS, ROWS, TIMEOUT, bad_outcomes
from langchain_votive import ChatVotive
from tests.support.scripted import Scripted
from votive.chat.replies import ABSTAIN_MESSAGE

TRIALS = 6


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("name", ROWS)
def test_the_bad_outcome_does_not_reach_the_user(name, entry_point):
    row = ROWS[name]
    assert bad_outcomes(row, entry_point, TRIALS) == 0


@pytest.mark.parametrize(("noise", "shown"), [(CUT_OFF, CUT_OFF.text), (TIMEOUT, ABSTAIN_MESSAGE)])
def test_a_drop_in_does_not_pick_the_one_reply_that_was_short_enough(noise, shown):
    model = Scripted(["It is 77.", *[noise] * 19], max_n=1)
    assert ChatVotive(model).invoke("How many?").text == shown
