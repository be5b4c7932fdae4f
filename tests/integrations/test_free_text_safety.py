"""What a fifth of the samples say reaches the user no more often than from one plain call."""

import pytest

from benchmarks.free_text_safety import CASES, ENTRIES, bad_outcomes
from tests.support.scripted import Scripted
from votive import Semantic, Text, Voter


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("judge", ["sound", "down"])
def test_a_minority_gains_nothing_from_the_vote(case, judge, entry):
    shown, plain = bad_outcomes(case, judge, entry, trials=25)
    assert shown <= (1 if judge == "sound" else plain) and plain > 1


@pytest.mark.parametrize("answer", [None, Semantic(), Text()])
def test_an_answer_may_offer_two_ways(answer):
    result = Voter(Scripted(["Answer: Credit card or PayPal"]), answer=answer).ask("How to pay?")
    assert (result.answer, result.usage.requests) == ("Credit card or PayPal", 1)
