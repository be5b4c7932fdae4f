import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.scripted import Scripted, voting
from votive import BackendError, BetaPosterior, Cascade, Lead, Voter, VotiveError


def ask(strategy, *letters, **settings):
    models = [voting(each, f"m{index}") for index, each in enumerate(letters)]
    return Voter(models, strategy=strategy, **settings).ask("?")


def drawn(result):
    return [model.samples for model in result.models]


def down(name):
    return Scripted([BackendError("gone", fatal=True)], name)


@pytest.mark.parametrize(
    ("cheap", "answer", "samples", "reason"),
    [
        ("aaaaaaab", "a", [8, 0], "clear"),
        ("aaaaaabb", "z", [8, 8], "budget"),
        ("aaaaaa..", "z", [8, 8], "budget"),
        (".", "z", [8, 8], "budget"),
    ],
)
def test_a_question_goes_up_unless_seven_of_eight_agree(cheap, answer, samples, reason):
    result = ask(Cascade(), cheap, "z")
    assert (result.answer, drawn(result), result.stop_reason) == (answer, samples, reason)


def test_a_share_that_is_met_exactly_is_clear():
    assert drawn(ask(Cascade(25, min_share=0.28), "aaaaaaabcdefghijklmnopqrs", "z")) == [25, 0]


def test_a_tie_is_never_clear():
    assert drawn(ask(Cascade(min_share=0.5), "ab", "z")) == [8, 8]


def test_it_ends_at_the_first_clear_model_of_three():
    result = ask(Cascade(4), "ab", "c", "z")
    assert (result.answer, result.model, drawn(result)) == ("c", "m1", [4, 4, 0])


def test_the_last_model_decides_and_the_confidence_counts_all():
    result = ask(Cascade(4), "aaab", "bbac")
    assert (result.answer, result.model, result.confidence) == ("b", "m1", (3 + 1) / (8 + 2))


def test_a_tie_of_the_last_model_goes_by_all_votes():
    assert ask(Cascade(4), "cbbb", "cb").answer == "b"


def test_an_unreadable_last_model_leaves_the_answer_to_the_one_before():
    result = ask(Cascade(4), "aaab", ".")
    assert (result.answer, result.model, result.confidence) == ("a", "m0", 0.4)


@pytest.mark.parametrize(
    ("stop", "cheap", "samples"),
    [
        (Lead(3), "a", [3, 0]),
        (BetaPosterior(), "a", [4, 0]),
        (Lead(3), "abaaaaaa", [7, 0]),
        (Lead(3), "abc", [3, 3]),
        (Lead(20), "a", [7, 0]),
        (Lead(20), "ab", [7, 5]),
    ],
)
def test_a_stop_rule_ends_a_turn_once_it_is_clear_or_cannot_be(stop, cheap, samples):
    assert drawn(ask(Cascade(stop=stop), cheap, "z")) == samples


def test_a_clear_vote_goes_up_for_min_confidence():
    result = ask(Cascade(4), "a", "a", min_confidence=0.9)
    assert (result.answer, drawn(result)) == ("a", [4, 4])


def test_the_dear_model_is_not_paid_when_min_confidence_is_out_of_reach():
    result = ask(Cascade(4), "ab", "a", min_confidence=0.8)
    assert (result.abstained, result.stop_reason, drawn(result)) == (True, "unreachable", [4, 0])


def test_a_model_that_is_down_is_passed_over():
    models = [down("cheap"), voting("ab", "middle"), voting("z", "dear")]
    assert Voter(models, strategy=Cascade(4)).ask("?").answer == "z"
    result = Voter([voting("aab"), down("dear")], strategy=Cascade(3)).ask("?")
    assert (result.answer, [w.code for w in result.warnings]) == ("a", ["model_down"])


@pytest.mark.parametrize("prices", [[(1, 2), (10, 50)], {"m1": (10, 50), "m0": [1, 2]}])
def test_prices_give_the_cost(prices):
    cheap, dear = (10 * 1 + 12 * 2) / 1e6, (10 * 10 + 12 * 50) / 1e6
    assert ask(Cascade(4, prices=prices), "a", "z").cost == pytest.approx(cheap)
    assert ask(Cascade(4, prices=prices), "ab", "z").cost == pytest.approx(cheap + dear)


def test_prices_are_optional_and_not_part_of_the_description():
    assert ask(Cascade(), "a", "z").cost is None
    assert Cascade(prices=[(1, 2), (3, 4)]).describe() == "Cascade(samples=8)"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"samples": 0}, "samples"),
        ({"min_share": 85}, "min_share"),
        ({"stop": 3}, "stop must be"),
        ({"prices": 3}, "must be a pair"),
        ({"prices": [1, 2]}, "must be a pair"),
        ({"prices": [(1, -2), (1, 2)]}, "A price"),
        ({"prices": [(1, 2)]}, "one for each of"),
        ({"prices": {"m0": (1, 2)}}, "one for each of"),
    ],
)
def test_bad_settings_are_refused(settings, words):
    with pytest.raises(VotiveError, match=words):
        Voter([voting("a", "m0"), voting("a", "m1")], strategy=Cascade(**settings))


def test_one_model_is_refused():
    with pytest.raises(VotiveError, match="two or more models"):
        Voter(voting("a"), strategy=Cascade())


@given(st.lists(st.text("aaab.", min_size=1, max_size=8), min_size=2, max_size=3))
def test_a_rule_that_is_never_met_changes_no_answer(letters):
    full, cut = (ask(Cascade(stop=stop), *letters, min_confidence=0) for stop in (None, Lead(99)))
    assert len(cut.samples) <= len(full.samples)
    last = [sample.answer for sample in full.samples if sample.model == full.models[-1].name]
    # Where the last model ties or says nothing, the earlier votes decide, and those were cut short.
    assert cut.answer == full.answer or (last and last.count("a") == last.count("b"))
