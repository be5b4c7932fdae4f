"""Every type that reads numbers settles alike whether the point of 12.500 parts thousands."""

from decimal import Decimal
from fractions import Fraction

import pytest
from pydantic import BaseModel

from tests.support.scripted import Scripted
from votive import MajorityVote, Math, Number, Structured, Voter

GERMAN = "Wie viele Einwohner hat die Stadt?", "Die Stadt hat 12.500 Einwohner."


class Size(BaseModel):
    size: float


class Sizes(BaseModel):
    sizes: list[Decimal]


class Named(BaseModel):
    name: str
    people: int


PLAIN = {"type": "object", "properties": {"size": {"type": "number"}}}
FORMS = {
    "number": (Number(), "Answer: %s", lambda answer: answer),
    "math": (Math(), r"\boxed{%s}", Fraction),
    "object": (Structured(Size), 'So: {"size": %s}', lambda answer: answer.size),
    "repaired": (Structured(Size), "{'size': %s,}", lambda answer: answer.size),
    "quoted": (Structured(Sizes), '{"sizes": ["%s"]}', lambda answer: answer.sizes[0]),
    "schema": (Structured(PLAIN), '{"size": %s}', lambda answer: answer["size"]),
}


def ask(answer, asked, passage, *replies):
    voter = Voter(Scripted(replies), answer=answer, strategy=MajorityVote(len(replies)))
    return voter.ask(asked, context=[passage])


@pytest.mark.parametrize(("answer", "reply", "number_in"), FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(
    ("asked", "passage", "said", "value"),
    [
        (*GERMAN, "12.500", 12500),
        (*GERMAN, "12.5", 12.5),
        ("What is the population?", GERMAN[1], "12.500", 12500),
        ("What is the weight?", "It weighs 12.500 kg.", "12.500", 12.5),
        ("Wie hoch ist der Preis?", "Der Preis ist 1,125 Euro.", "1.125", 1.125),
        # The model may have worked it out in German or in English.
        ("Wie viele sind es in der Summe?", "Es sind 10.000 und 2.500.", "12.500", None),
    ],
)
def test_the_number_is_right_or_unread(answer, reply, number_in, asked, passage, said, value):
    read = ask(answer, asked, passage, reply % said).answer
    assert (None if read is None else number_in(read)) == value


def test_text_in_an_object_stays_as_it_was_written():
    reply = '{"name": "12.500", "people": 12.500}'
    assert ask(Structured(Named), *GERMAN, reply).answer == Named(name="12.500", people=12500)


def test_an_exponent_shows_that_the_point_is_a_decimal_one():
    assert ask(Structured(Size), *GERMAN, '{"size": 12.500e2}').answer.size == 1250


def test_an_expression_votes_with_its_value():
    replies = (rf"\boxed{{{x}}}" for x in ("12.5", "12.500", "12500", "12{.}500"))
    result = ask(Math(), *GERMAN, *replies)
    assert [(c.answer, c.votes) for c in result.candidates] == [("12500", 3), ("12.5", 1)]


def test_a_pair_is_not_turned_into_a_decimal():
    asked = "Wie groß ist das Intervall [1,100] und ist es offen?"
    assert ask(Math(), asked, "Es ist nicht offen.", r"\boxed{[1,100]}").answer == "[1,100]"


def test_a_decimal_comma_becomes_a_point():
    asked = "Wie hoch ist der Preis?", "Der Preis ist 1,125 Euro."
    assert ask(Math(), *asked, r"\boxed{1{,}125}").answer == "1.125"
