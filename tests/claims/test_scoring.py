"""The exact checks overrule a judge that is blind to numbers, names and citations."""

import json

import pytest

from tests.claims.judging import POLICY, listed, word_judge
from tests.support.judges import Judge
from votive import ClaimCheck


def scored(claim, passage):
    """Score with a judge that passes the claim, whatever it says."""

    def reply(prompt):
        (label, decoy), sources = listed(prompt, "Claim"), list(listed(prompt, "Passage"))
        passed = {"claim": label, "verdict": "supported", "sources": sources}
        return json.dumps([passed, {"claim": decoy, "verdict": "absent"}])

    return ClaimCheck(Judge(reply)).score([claim], context=[passage])[0]


@pytest.mark.parametrize(
    ("claim", "passage", "detail"),
    [
        ("Returns take 60 days.", "Returns take 30 days.", "60"),
        ("Returns take 3 weeks.", "Returns take 3 months.", "3"),
        ("Returns take two weeks.", "Returns take 10 days.", "two weeks"),
        ("The fee is $15.", "The fee is 15%.", "$15"),
        ("It is in Austria.", "It is in Australia.", "Austria"),
        ("It was on 5 May 2020.", "It was on 6 May 2020, for 5 people.", "5 May"),
        ("退货期限为六十天。", "退货期限为三十天。", "六十天"),
        ("The fee is 2%.", "A fee applies [2].", "2%"),
        ("It opened on 3 June 2020.", "It opened on 3 May 2020.", "June"),
        ("It was signed by Tom Baker.", "It was signed by Ann Baker.", "Tom"),
        ("Write to help@a.example.", "Write to help@b.example.", "help@a.example"),
        ("退货期限为60天。", "退货期限为30天。", "60"),
    ],
)
def test_a_changed_detail_fails_and_is_named(claim, passage, detail):
    found = scored(claim, passage)
    assert (found.verdict, found.sources) == ("unsupported", ())
    assert f'"{detail}"' in found.note
    assert found.confidence < 0.5


@pytest.mark.parametrize(
    ("claim", "passage"),
    [
        ("Returns take 2 weeks.", "Returns take fourteen days."),
        ("It takes at least 5 days.", "It takes 5 to 7 days."),
        ("It runs to May 5.", "It runs from May 3 to 5."),
        ("It is in the US.", "Our United States office has it."),
        ("It is Italian.", "It is from Italy."),
        ("There are 2 plans: Basic and Pro.", "We offer Basic and Pro."),
        ("It dates from the 19th century.", "It dates from 1851."),
        ("It closes at 5 pm.", "It closes at 17:00."),
        ("It opened on 3 May 2020.", "Opened: 2020-05-03"),
        ("It opened on 3 May 2020.", "Eröffnet am 03.05.2020"),
        ("It costs $1.5 million.", "It costs $1,500,000."),
        ("It has about 1,000 staff.", "It has 987 staff."),
        ("It is an Italian firm in Zürich.", "a firm from italy, in zurich"),
        ("يمكن الإرجاع خلال ٣٠ يومًا.", "يمكن الإرجاع خلال 30 يومًا."),
        ("退货期限为30天。", "退货期限为三十天。"),
    ],
)
def test_another_notation_is_no_change(claim, passage):
    assert scored(claim, passage).verdict == "supported"


@pytest.mark.parametrize(
    ("citation", "verdict"),
    [
        ("[2]", "supported"),
        ("(Source 2)", "supported"),
        ("[1]", "miscited"),
        ("[1, 2]", "miscited"),
        ("[4]", "miscited"),
    ],
)
def test_a_citation_must_point_at_the_passage_that_supports_the_claim(citation, verdict):
    reply = f"Unused items can be returned within 30 days {citation}."
    (claim,) = ClaimCheck(word_judge()).score(reply, context=POLICY)
    assert (claim.verdict, claim.sources) == (verdict, (1,))
    assert (claim.confidence > 0.5) == (verdict == "supported")


def test_passages_with_their_own_labels_are_cited_by_those():
    context = [f"Source 7: {POLICY[0]}", f"Source 3: {POLICY[1]}"]
    (claim,) = ClaimCheck(word_judge()).score("Express shipping costs $12 [7].", context=context)
    assert (claim.verdict, claim.sources) == ("supported", (0,))


def test_without_passages_the_other_samples_decide():
    others = ["The tower opened in 1889."] * 3 + ["The tower opened in 1925."]
    common, rare = ClaimCheck(word_judge()).score(others[2:], others=others)
    assert (common.support, common.verdict, rare.verdict) == (None, "supported", "unsupported")


def test_one_sample_that_agrees_gives_no_certainty():
    (claim,) = ClaimCheck(word_judge()).score(POLICY[:1], others=POLICY[:1])
    assert claim.agreement > 0.9
    assert 0.5 < claim.confidence <= 2 / 3
