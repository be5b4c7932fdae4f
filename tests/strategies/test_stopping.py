import pytest
from scipy import stats

from tests.support.scripted import voting
from votive import (
    BetaPosterior,
    EntropySelection,
    Lead,
    MajorityVote,
    Voter,
    VotiveError,
    WeightedVote,
)


def ask(letters, strategy, **settings):
    return Voter(voting(letters), strategy=strategy, **settings).ask("Which?")


def sizes(result):
    return [entry.samples for entry in result.rounds]


def test_without_a_rule_the_whole_budget_is_one_round():
    result = ask("x", MajorityVote(16))
    assert (sizes(result), result.stop_reason, result.usage.requests) == ([16], "budget", 1)


def test_each_round_is_the_fewest_samples_that_could_end_the_vote():
    # 2-1 needs two more; 3-2 needs two more; 5-2 ends it.
    result = ask("xxy" + "xy" + "xx", MajorityVote(40, stop=Lead(3)))
    assert (sizes(result), result.stop_reason) == ([3, 2, 2], "stop_rule")


def test_a_vote_ends_when_the_rest_of_the_budget_cannot_change_it():
    result = ask("x", MajorityVote(5, stop=Lead(9)))
    assert (sizes(result), result.stop_reason) == ([3], "decided")


@pytest.mark.parametrize(("first", "second"), [(4, 0), (6, 1), (8, 2), (9, 3)])
def test_beta_posterior_first_stops_at_the_published_counts(first, second):
    assert BetaPosterior(0.95).is_met(first, second)
    assert not BetaPosterior(0.95).is_met(first - 1, second)


def test_beta_posterior_agrees_with_the_beta_distribution():
    for first in range(25):
        for second in range(first + 1):
            expected = stats.beta(first + 1, second + 1).sf(0.5) >= 0.9
            assert BetaPosterior(0.9).is_met(first, second) == expected


def test_beta_posterior_is_exact_for_a_long_close_vote():
    first = next(n for n in range(2000, 3000) if stats.beta(n + 1, 2001).sf(0.5) >= 0.95)
    assert [BetaPosterior().is_met(n, 2000) for n in (first - 1, first)] == [False, True]


def test_a_rule_waits_while_min_confidence_is_in_reach():
    # 8 of 8 is the first to give (8 + 1) / (8 + 2) = 0.9.
    result = ask("x", MajorityVote(20, stop=Lead(2)), min_confidence=0.9)
    assert (sizes(result), result.answer) == ([8], "x")


def test_a_rule_stops_paying_once_min_confidence_is_out_of_reach():
    # After 4-4, even 16 of 20 gives only 0.77.
    result = ask("xy", MajorityVote(20, stop=Lead(2)), min_confidence=0.9)
    assert (sizes(result), result.stop_reason) == ([8], "unreachable")
    assert result.abstain_reason == "low_confidence"


def test_an_ensemble_stops_on_all_its_votes_and_draws_equally():
    models = [voting("x", "a"), voting("x", "b"), voting("yx", "c"), voting("x", "d")]
    result = Voter(models, strategy=EntropySelection(16, stop=Lead(8))).ask("Which?")
    assert sizes(result) == [8, 4]  # 7-1, then 10-2
    assert [model.samples for model in result.models] == [3, 3, 3, 3]


@pytest.mark.parametrize("make", [lambda: Lead(0), lambda: Lead(1.5), lambda: BetaPosterior(1)])
def test_a_rule_that_cannot_work_is_refused(make):
    with pytest.raises(VotiveError, match="must be"):
        make()


def test_the_wait_for_min_confidence_goes_by_the_selected_answer_not_the_commonest():
    # After four each, "y" leads 9-4, but the sure model's "x" is selected with only 0.28.
    models = [voting("xxxxyyyyyyyy", "a"), *(voting(c + "y" * 11, c) for c in "tuv")]
    strategy = EntropySelection(12, stop=Lead(5))
    assert Voter(models, strategy=strategy).ask("Which?").answer == "x"
    assert Voter(models, strategy=strategy, min_confidence=0.5).ask("Which?").answer == "y"


@pytest.mark.parametrize(
    "strategy",
    [MajorityVote(16, stop=Lead(2)), WeightedVote({"scripted": 1}, stop=Lead(2))],
    ids=["majority", "weighted"],
)
def test_a_vote_goes_on_until_its_leader_outnumbers_the_unreadable_samples(strategy):
    result = Voter(voting("x...xxxxxxxxxxxx"), strategy=strategy).ask("Which?")
    assert (result.answer, len(result.samples)) == ("x", 7)
    regardless = Voter(voting("x...xxxxxxxxxxxx"), strategy=strategy, min_confidence=0)
    assert len(regardless.ask("Which?").samples) == 5


def test_a_vote_does_not_go_on_where_the_leader_can_no_longer_catch_up():
    result = Voter(voting("x......xxx"), strategy=MajorityVote(10, stop=Lead(2))).ask("Which?")
    assert (result.abstain_reason, len(result.samples)) == ("unreadable", 9)
