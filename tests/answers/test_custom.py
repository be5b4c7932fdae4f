import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest

from tests.support.scripted import Scripted
from votive import ConfigError, Custom, MajorityVote, Voter


@dataclass
class Tagged:
    words: list


class Plain:
    def __init__(self, words):
        self.words = words


def vote(answer, *words):
    replies = [f"Answer: {word}" for word in words]
    return Voter(Scripted(replies), answer=answer, strategy=MajorityVote(len(words))).ask("What?")


def test_the_function_gets_the_final_words_without_markdown():
    dates = Custom(date.fromisoformat, wanted="a date as YYYY-MM-DD")
    assert dates.read("<think>1999-01-01</think>So.\n**Answer: 2024-03-01.**") == date(2024, 3, 1)
    assert dates.read("2024-03-01") == date(2024, 3, 1)
    assert "a date as YYYY-MM-DD" in dates.instruct(reasoning=True, grounded=False)


def test_whole_reply_leaves_out_only_the_reasoning():
    assert Custom(str, whole_reply=True).read("<think>a</think>b\nAnswer: c") == "b\nAnswer: c"


@pytest.mark.parametrize("reply", ["", "I cannot tell.", "Answer: maybe x", "Answer:"])
def test_the_function_never_sees_a_refusal_or_a_hedge(reply):
    assert Custom(pytest.fail).read(reply) is None


@pytest.mark.parametrize("fn", [int, Decimal, json.loads])
def test_text_that_does_not_parse_is_unreadable_and_no_fault(fn):
    result = vote(Custom(fn), "many", "3", "3")
    assert (result.answer, result.samples[0].answer) == (3, None)
    assert "reader_failed" not in [warning.code for warning in result.warnings]


def test_a_fault_in_the_function_is_reported():
    result = vote(Custom(lambda words: {"a": 1}[words]), "b", "a", "a")
    assert "reader_failed" in [warning.code for warning in result.warnings]


@pytest.mark.parametrize(
    "fn",
    [
        str.split,
        lambda words: set(words.split()),
        lambda words: {"words": words.split()},
        lambda words: Tagged(words.split()),
        lambda words: Plain(words.split()),
        lambda words: bytearray(words, "ascii"),
    ],
)
def test_unhashable_values_are_grouped_by_content(fn):
    result = vote(Custom(fn), "c d", "a b", "a b")
    assert [candidate.votes for candidate in result.candidates] == [2, 1]


def test_a_key_says_which_values_are_equal():
    result = vote(Custom(str.split, key=sorted), "x y", "b a", "a b")
    assert (result.answer, result.candidates[0].votes) == (["b", "a"], 2)


@pytest.mark.parametrize("arguments", [{"fn": "int"}, {"key": 3}, {"wanted": " "}])
def test_refuses_bad_arguments(arguments):
    with pytest.raises(ConfigError, match="not"):
        Custom(**{"fn": int} | arguments)
