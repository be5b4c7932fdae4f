import pytest

from votive.confidence.settle import agreement
from votive.result import Evidence
from votive.strategies.base import Ballot, Verdict, Votes, evidence_for

VOTES = Votes(("a",), tuple(Ballot(0, choice) for choice in (0, 0, 0, 1, 1, None)))


def test_the_ballots_are_the_evidence_even_for_a_winner_with_fewer_votes():
    assert evidence_for(Verdict(0), VOTES) == Evidence(votes=3, runner_up=2, samples=6)
    assert evidence_for(Verdict(1), VOTES) == Evidence(votes=2, runner_up=3, samples=6)


@pytest.mark.parametrize("own", [(7.5, 0.5, 8), Evidence(votes=7.5, runner_up=0.5, samples=8)])
def test_a_verdict_gives_its_own_evidence_whole_or_as_a_tuple(own):
    evidence = evidence_for(Verdict(0, evidence=own), VOTES)
    assert evidence == Evidence(votes=7.5, runner_up=0.5, samples=8)
    assert agreement(evidence) == 0.85
