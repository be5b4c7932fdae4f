"""A long run of one character is checked. In quadratic time, each would take many minutes."""

import pytest

from tests.claims.judging import POLICY, word_judge
from votive import Voter


@pytest.mark.parametrize("mark", ["_", "*", "?"])
def test_a_reply_with_a_long_run_is_checked(mark):
    result = Voter(word_judge()).check("Returns?", f"Gift{mark * 200_000}cards expire.", POLICY)
    assert result.claims
    assert not any(claim.passed for claim in result.claims)
