"""The sample that is shown, of those that won."""

import pytest

from tests.support.scripted import Scripted
from votive import MajorityVote, Question, Sample, Voter

POLICY = [
    "You can return it within 30 days for a full refund.",
    "Returns are accepted for 30 days, and you get your money back.",
    "Send it back within 30 days and the price is refunded.",
    "A refund is given for items that are returned within 30 days.",
]


def ask(replies):
    model = Scripted([f"{reply}\n\nAnswer: 30 days" for reply in replies])
    return Voter(model, strategy=MajorityVote(len(replies))).ask("What is the refund policy?")


@pytest.mark.parametrize("place", range(5))
def test_a_fee_that_one_sample_adds_is_not_shown(place):
    fee = "You can return it within 30 days for a refund, minus a 15% restocking fee."
    result = ask([*POLICY[:place], fee, *POLICY[place:]])
    assert result.prose in POLICY
    assert result.winner.text == result.text
    assert result.warnings == ()


@pytest.mark.parametrize("place", range(5))
def test_a_citation_that_one_sample_gives_is_not_shown(place):
    cited = [f"{reply} [2]" for reply in POLICY]
    assert ask([*cited[:place], f"{POLICY[0]} [4]", *cited[place:]]).prose in cited


def test_a_warning_names_what_only_the_shown_sample_says():
    result = ask([f"{reply} The fee is {5 + n}%." for n, reply in enumerate(POLICY)])
    (warning,) = result.warnings
    assert warning.code == "unshared_details"
    assert result.prose[-3:-1] in warning.message


def test_the_answer_stays_in_the_prose_unless_the_prose_says_it():
    reply = "Three weeks is 21 days.\n\nAnswer: Yes, if it is unused."
    result = Voter(Scripted([reply])).ask("Can I return it after three weeks?")
    assert result.prose == "Three weeks is 21 days.\n\nAnswer: Yes, if it is unused."


def test_a_sample_that_the_caller_gives_raises_no_warning_about_temperature():
    question = Question("How many?", samples=[Sample(text="Answer: 7")])
    assert Voter(Scripted(["Answer: 7"])).ask(question).warnings == ()
