"""A Voter's own part in checking claims. tests/claims/ covers the check itself."""

import asyncio
import pickle

import pytest

from tests.claims.judging import FEE, POLICY, TRUE, word_judge
from tests.support.scripted import Scripted
from votive import (
    Calibration,
    ClaimCheck,
    ConfigError,
    MajorityVote,
    Number,
    Question,
    Semantic,
    Voter,
)

ASKED = "What is the refund policy?"


def test_claims_change_the_defaults_only_while_they_are_on():
    voter = Voter(Scripted([TRUE]), claims=ClaimCheck())
    assert voter.strategy == MajorityVote(5)
    assert "Answer:" not in voter.request(ASKED).messages[-1].content
    for same in (pickle.loads(pickle.dumps(voter)), voter):
        plain = same.replace(claims=None)
        assert (type(plain.answer), plain.strategy.samples) == (Semantic, 20)
    assert type(Voter(Scripted([]), answer=Number(), claims=ClaimCheck()).answer) is Number


@pytest.mark.parametrize("claims", [True, ClaimCheck, "flag"])
def test_anything_but_a_claim_check_is_refused(claims):
    with pytest.raises(ConfigError, match=r"claims must be ClaimCheck\(\)"):
        Voter(Scripted([]), claims=claims)


def test_a_given_reply_is_checked_against_passages_without_sampling():
    model = Scripted([TRUE])
    voter = Voter(model, claims=ClaimCheck(word_judge()))
    result = voter.check(ASKED, f"{TRUE} {FEE}", POLICY)
    assert [claim.verdict == "supported" for claim in result.claims] == [True, True, False]
    assert (model.draws, result.usage.requests) == ([], 1)
    assert asyncio.run(voter.acheck(ASKED, f"{TRUE} {FEE}", POLICY)) == result


def test_a_voter_without_claims_checks_with_its_own_model():
    result = Voter(word_judge(), answer=Number()).check(ASKED, TRUE, POLICY)
    assert [claim.sources for claim in result.claims] == [(1,), (1,)]


def test_a_recorded_job_does_not_pay_the_judge_twice(tmp_path):
    def run(judge):
        voter = Voter(Scripted([TRUE]), claims=ClaimCheck(judge))
        return voter.ask_many([Question(ASKED, context=POLICY)], record=tmp_path / "run.jsonl")[0]

    first = run(word_judge())
    assert run(Scripted([AssertionError("paid again")], word_judge().name)).claims == first.claims
    assert {claim.verdict for claim in first.claims} == {"supported"}


def test_a_check_does_not_take_over_the_threshold_of_a_calibration_on_votes():
    calibrated = {"calibration": Calibration.default().for_any_setup(), "min_confidence": 0.95}
    result = Voter(word_judge(), answer=Number(), **calibrated).check("Returns?", TRUE, POLICY)
    assert (result.abstained, result.calibrated) == (False, False)
