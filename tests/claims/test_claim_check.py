import json
import pickle

import pytest
from pydantic import BaseModel

from tests.claims import catalogue
from tests.claims.judging import FEE, POLICY, REFUSAL, TRUE, judge_saying, word_judge
from tests.support.scripted import Scripted
from votive import (
    Calibration,
    ClaimCheck,
    ConfigError,
    InputError,
    MajorityVote,
    Sample,
    Structured,
    Voter,
)
from votive.chat.replies import ReplyPolicy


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


def test_flag_keeps_a_fee_that_all_five_samples_invent():
    result = ask([f"{TRUE} {FEE}"])
    fee = result.claims[2]
    assert result.prose[fee.start : fee.end] == FEE
    assert (fee.verdict, fee.sources) == ("unsupported", ())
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


def test_a_check_survives_pickling():
    check = ClaimCheck("openai:gpt-5.4-mini", attempts=2)
    assert pickle.loads(pickle.dumps(check)) == check


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"judge": 3}, "judge must be"),
        ({"unsupported": "hide"}, "'flag', 'drop' or 'abstain'"),
        ({"attempts": 0}, "attempts"),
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
    unchecked = ask([TRUE], calibration=calibration, judge=Scripted(["Fine."], "judge"))
    assert (unchecked.confidence, codes(unchecked)) == (0, ["claims_unchecked"])


@pytest.mark.parametrize(("context", "reason"), [(POLICY, "not_in_context"), (None, "declined")])
def test_a_reply_that_the_judge_calls_a_refusal_abstains(context, reason):
    result = voter([REFUSAL], unsupported="retry").ask("Do you wrap gifts?", context=context)
    assert (result.abstain_reason, result.kind, result.usage.requests) == (reason, "declined", 2)


@pytest.mark.parametrize("unsupported", ["retry", "drop", "abstain"])
@pytest.mark.parametrize("refused", [False, True])
def test_a_refusal_with_an_invented_detail_is_never_shown(unsupported, refused):
    result = ask(
        [Sample(text=f"{REFUSAL} Call 555-0199.", refused=refused)], unsupported=unsupported
    )
    assert result.abstain_reason == "unsupported"
    assert "555" not in ReplyPolicy(own_words=True).show(result).text


@pytest.mark.parametrize("unsupported", ["drop", "abstain"])
def test_the_string_fields_of_an_object_are_checked(unsupported):
    class Policy(BaseModel):
        terms: str

    reply = json.dumps({"terms": f"Express shipping costs $12. {FEE}"})
    result = ask([reply], answer=Structured(Policy), unsupported=unsupported)
    assert (result.abstain_reason, result.claims[-1].text) == ("unsupported", FEE)


def test_small_talk_that_states_a_fact_is_held_to_min_confidence():
    judge = judge_saying("", "unsupported", "9", kind="conversation")
    assert ask([FEE], judge=judge, min_confidence=0.5).abstain_reason == "low_confidence"
    judge = judge_saying("", "none", "0", kind="conversation")
    assert ask(["Hello!"], judge=judge, min_confidence=0.9).prose == "Hello!"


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
