from dataclasses import replace

import pydantic
import pytest

from tests.support.scripted import Scripted, voting
from votive import MajorityVote, Number, Sample, Structured, Text, Voter

LONG = "The crate holds twelve melons, and there are seven crates. " * 3 + "\nAnswer: 84"
NOTE = '{"note": "' + "long " * 40 + '"}'
ONE_SAMPLE, FOUR_SAMPLES = 2 / 3, 5 / 6


def thought(words):
    return Sample(text="Answer: 84", reasoning=words * 30, temperature=0.7)


def vote(replies, answer=None):
    voter = Voter(Scripted(replies), answer=answer or Number(), strategy=MajorityVote(4))
    return voter.ask("How many?")


@pytest.mark.parametrize(
    ("replies", "confidence"),
    [
        ([LONG], ONE_SAMPLE),
        (["Answer: 84"], FOUR_SAMPLES),
        ([LONG, LONG, LONG, "Answer: 84"], FOUR_SAMPLES),
        ([thought("Seven twelves. ")], ONE_SAMPLE),
        ([thought("Seven twelves. "), thought("Twelve sevens. ")], FOUR_SAMPLES),
    ],
)
def test_a_long_reply_that_never_varies_counts_once(replies, confidence):
    result = vote(replies)
    assert (result.answer, result.confidence) == (84, pytest.approx(confidence))
    assert [w.code for w in result.warnings] == ["identical_samples"] * (confidence == ONE_SAMPLE)


def test_an_object_has_one_spelling_and_only_the_words_around_it_show_a_copy():
    answer = Structured(pydantic.create_model("Note", note=str))
    assert vote([NOTE], answer).confidence == FOUR_SAMPLES
    copied = vote(["Let me think. " * 10 + NOTE], answer)
    assert copied.confidence == copied.field_agreement["note"] == ONE_SAMPLE


def test_the_samples_at_temperature_zero_are_one_for_each_model():
    settings = {"answer": Text(), "strategy": MajorityVote(16, temperature=0)}
    assert Voter(voting("x"), **settings).ask("Which?").confidence == ONE_SAMPLE
    assert Voter([voting("x"), voting("x")], **settings).ask("Which?").confidence == 3 / 4
    assert Voter(voting("xxxy"), **settings).ask("Which?").confidence == 1.75 / 3


class WithId(Scripted):
    def draw(self, opened, draw):
        return replace(super().draw(opened, draw), response_id=self.id_of(draw))


@pytest.mark.parametrize(
    ("id_of", "max_n", "replies", "evidence"),
    [
        (lambda draw: "cached", 1, ["Answer: 84"], (1, 1)),
        (lambda draw: "cached", 4, ["Answer: 84"] * 3 + ["Answer: 7"], (3, 4)),
        (lambda draw: f"fresh-{draw.position}", 1, ["Answer: 84"], (8, 8)),
        (lambda draw: "always", 1, [f"Way {n}. Answer: 84" for n in range(8)], (8, 8)),
    ],
)
def test_a_response_that_comes_again_counts_once_also_on_resuming(
    id_of, max_n, replies, evidence, tmp_path
):
    model = WithId(replies, id_of=id_of, max_n=max_n)
    voter = Voter(model, answer=Number(), strategy=MajorityVote(8), min_confidence=0.8)
    for _ in range(2):
        (result,) = voter.ask_many(["How many?"], record=tmp_path / "run.jsonl")
        assert (result.evidence.votes, result.evidence.samples) == evidence
        assert result.abstained == (evidence != (8, 8))
    assert len(model.draws) == 8 // max_n
