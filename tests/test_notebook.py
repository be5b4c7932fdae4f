from xml.etree import ElementTree

from tests.claims.judging import FEE, POLICY, TRUE
from tests.claims.test_claim_check import ask
from tests.support.scripted import voting
from votive import Candidate, Caveat, Claim, MajorityVote, Result, Voter


def page(result):
    return ElementTree.fromstring(result._repr_html_().replace("<br>", "<br/>"))


def rows(result):
    return [["".join(cell.itertext()) for cell in row] for row in page(result).iter("tr")]


def test_the_votes_are_listed():
    result = Voter(voting("aab"), strategy=MajorityVote(3)).ask("Which?")
    assert rows(result) == [["Answer", "Votes"], ["a", "2"], ["b", "1"]]


def test_each_claim_is_listed_with_its_verdict_and_its_source():
    _, first, _, fee, *_ = rows(ask([f"{TRUE} {FEE}"]))
    assert (first[2], first[5]) == ("supported", f"context[1] {POLICY[1].split('. ')[0]}.")
    assert fee[1:3] == [FEE, "unsupported"]


def test_an_abstention_says_why_and_lists_the_claims():
    result = ask([f"{TRUE} {FEE}"], unsupported="abstain")
    assert "Abstained: unsupported" in result._repr_html_()
    assert rows(result)[3][1] == FEE


def test_every_text_stays_text():
    text = '"><script>alert(1)</script> $1 and $2'
    claim = Claim(text=text, start=0, end=len(text), sources=(0,), quotes=(text,), note=text)
    result = Result(
        answer=f"{text}!",
        edited_text=text * 2,
        confidence=0,
        claims=(claim,),
        candidates=(Candidate(answer=text, votes=1),),
        warnings=(Caveat(code=text, message=text),),
    )
    assert list(page(result).iter("script")) == []
    assert "".join(page(result).itertext()).count(text) == 9
    assert all(part == "$" or "$" not in part for part in page(result).itertext())
