import pickle

import pytest

from tests.claims import catalogue
from tests.claims.judging import FEE, POLICY, TRUE, word_judge
from tests.support.scripted import Scripted
from votive import Calibration, ClaimCheck, ConfigError, InputError, MajorityVote, Voter


def voter(replies, judge=None, unsupported="flag", **settings):
    check = ClaimCheck(judge or word_judge(), unsupported=unsupported)
    return Voter(Scripted(replies), claims=check, **settings)


def ask(replies, **settings):
    return voter(replies, **settings).ask("Summarise the refund policy.", context=POLICY)


def codes(result):
    return [warning.code for warning in result.warnings if warning.code != "identical_samples"]


def test_a_true_reply_passes_with_its_sources():
    result = ask([TRUE])
    assert (result.prose, codes(result)) == (TRUE, [])
    assert [(c.verdict, c.sources) for c in result.claims] == [("supported", (1,))] * 2
    assert result.claims[0].quotes == ("Unused items can be returned within 30 days.",)
    assert result.confidence > 0.8


def test_a_fee_that_all_five_samples_invent_is_flagged():
    result = ask([f"{TRUE} {FEE}"])
    fee = result.claims[2]
    assert result.prose[fee.start : fee.end] == FEE
    assert (fee.verdict, fee.sources) == ("unsupported", ())
    assert fee.agreement > 0.9
    assert result.confidence < 0.5
    assert codes(result) == ["unsupported_claims"]


def test_drop_removes_the_fee_and_the_confidence_covers_what_is_left():
    result = ask([f"{FEE} {TRUE}"], unsupported="drop")
    assert result.prose == result.answer == TRUE
    assert [result.prose[c.start : c.end] for c in result.claims[1:]] == [
        c.text for c in result.claims[1:]
    ]
    assert result.confidence > 0.8
    assert codes(result) == ["claims_dropped"]


@pytest.mark.parametrize(("unsupported", "reply"), [("abstain", f"{TRUE} {FEE}"), ("drop", FEE)])
def test_abstains_when_told_to_or_when_nothing_is_left(unsupported, reply):
    result = ask([reply], unsupported=unsupported)
    assert (result.abstain_reason, result.answer, result.prose) == ("unsupported", None, "")


def test_five_samples_and_ten_sentences_over_long_passages_take_one_judge_request():
    judge = word_judge()
    passages = [f"Rule {n} says that parcels are weighed at the depot. " * 25 for n in range(8)]
    result = voter([f"{TRUE} " * 5], judge).ask("Summarise.", context=passages)
    assert (len(result.samples), len(result.claims), len(judge.prompts)) == (5, 10, 1)


def test_a_check_survives_pickling():
    check = ClaimCheck("openai:gpt-5.4-mini", unsupported="drop")
    assert pickle.loads(pickle.dumps(check)) == check


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"judge": 3}, "judge must be"),
        ({"judge": "drop"}, "unsupported='drop'"),
        ({"unsupported": "hide"}, "'flag', 'drop' or 'abstain'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        ClaimCheck(**settings)


def test_bad_evidence_is_named():
    with pytest.raises(InputError, match="context must be a string or a list"):
        ClaimCheck(word_judge()).score(TRUE, context=[{"text": TRUE}])


def test_a_calibration_learns_from_the_score_of_the_claims():
    good, bad = ask([TRUE]), ask([f"{TRUE} {FEE}"])
    calibration = Calibration.fit([good, bad] * 50, [True, False] * 45 + [False, True] * 5)
    assert 0.8 < ask([TRUE], calibration=calibration).confidence <= 0.9
    assert ask([f"{TRUE} {FEE}"], calibration=calibration).confidence < 0.15
    unchecked = ask([TRUE], calibration=calibration, judge=Scripted(["Fine."]))
    assert (unchecked.confidence, codes(unchecked)) == (0, ["claims_unchecked"])


@pytest.mark.parametrize(
    "reply",
    [
        "NOT_IN_CONTEXT",
        "Not applicable.",
        "None of the information provided in the context addresses the refund policy.",
        "The context does not provide a refund policy.",
        "I'm sorry, but I can't help with that.",
    ],
)
def test_a_reply_that_declines_is_not_judged(reply):
    judge = word_judge()
    assert ask([reply], judge=judge).abstained
    assert judge.prompts == []


@pytest.mark.parametrize("order", [1, -1])
def test_a_reply_that_answers_in_part_is_checked(order):
    result = ask([" ".join([TRUE, "The context does not mention exchanges."][::order])])
    assert [claim.verdict for claim in result.claims] == ["supported"] * 2


def test_a_figure_after_a_refusal_is_checked():
    result = ask(["I'm not sure. Most shops charge a 15% restocking fee."])
    assert [claim.verdict for claim in result.claims] == ["unsupported"]


def test_five_samples_of_ten_sentences_over_2000_tokens_take_one_judge_request():
    judge, context = word_judge(), catalogue.passages(5)
    assert len(" ".join(context)) > 2000 * 3
    result = voter(catalogue.replies(), judge).ask("Compare.", context=context)
    assert (len(result.samples), len(result.claims), len(judge.prompts)) == (5, 10, 1)
    assert {claim.verdict for claim in result.claims} == {"supported"}


def test_a_figure_of_the_passages_does_not_count_against_a_sample():
    full = [f"Unused items can be returned {end}." for end in ("within 30 days", "for $12")]
    assert (
        ask([*full, "Unused items can go back to the shop."], strategy=MajorityVote(3)).prose
        in full
    )
