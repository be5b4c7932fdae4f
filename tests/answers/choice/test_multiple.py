import pytest

from tests.support.scripted import Scripted
from votive import ConfigError, MajorityVote, MultiChoice, Voter

TAGS = MultiChoice({"billing": "charges, and refunds", "bug": "it is broken", "login": ""})


@pytest.mark.parametrize(
    "reply",
    [
        "Not a bug.\nAnswer: A, C",
        "Answer: **C** and **A**.",
        "Answer: AC",
        "Answer: (A), (C)",
        "Answer: Both A and C",
        "Answer: Options A and C are correct",
        "Answer: A. billing, C. login",
        "Answer: A (billing) & C (login)",
        "Answer: Login; Billing",
        "Answer: charges, and refunds, login",
        "Answer:\n- A. billing: charges, and refunds\n- C. login",
        '{"answer": ["login", "billing"]}',
        "\\boxed{A}, \\boxed{C}",
        "A,C",
        "Antwort: A und C",
        "答案：A、C",
        "答案：A和C",
    ],
)
def test_the_options_come_in_their_listed_order(reply):
    assert TAGS.read(reply) == ["billing", "login"]


@pytest.mark.parametrize(
    "words",
    [
        "A or C",
        "A, not C",
        "A, maybe C",
        "A, Z",
        "A-C",
        "CAB",
        "A. bug, C. login",
        "billing, shipping",
        "all except B",
        "None, except A",
        "A, C. The user was charged and is locked out.",
        "A, C. Option B applies too.",
        "A. billing\nB. something else",
        "I don't know",
    ],
)
def test_words_left_over_make_a_reply_unread(words):
    assert TAGS.read(f"Answer: {words}") is None


def test_a_reply_that_repeats_the_options_chooses_none():
    assert TAGS.read("Options:\nA. billing\nB. bug\nC. login") is None


@pytest.mark.parametrize(
    ("options", "words", "chosen"),
    [
        (["a cat", "a dog"], "None of the above.", []),
        (["a cat", "a dog"], "All of them", ["a cat", "a dog"]),
        (["mild", "None"], "None", ["None"]),
        (["mild", "Unknown"], "Unknown", ["Unknown"]),
        (["R and D", "Sales"], "Sales and R and D", None),
        (["R and D", "Sales"], "Sales, R and D", ["R and D", "Sales"]),
        (["Pay", "Refund", "Pay - Refund"], "Pay, Refund", ["Pay", "Refund"]),
        (list("vwxyz"), "v, z", ["v", "z"]),
        ([10, 20, 30, 40, 50], "B and E", [20, 50]),
    ],
)
def test_an_options_own_words_come_first(options, words, chosen):
    assert MultiChoice(options).read(f"Answer: {words}") == chosen


def test_the_prompt_describes_the_options():
    assert "A. billing: charges, and refunds\n" in TAGS.instruct(reasoning=True, grounded=False)


def test_an_error_names_the_type():
    with pytest.raises(ConfigError, match="MultiChoice needs at least two"):
        MultiChoice(["one"])


@pytest.mark.parametrize(
    ("votes", "answer", "agreeing"),
    [
        ({"A": 8, "B": 7, "C": 5}, ["red"], 8),
        ({"A": 8, "B": 7, "C": 4, "none": 1}, ["red"], 8),
        ({"A": 6, "B": 6, "none": 8}, [], 8),
    ],
)
def test_the_empty_set_wins_only_where_the_most_samples_gave_it(votes, answer, agreeing):
    replies = [f"Answer: {said}" for said, count in votes.items() for _ in range(count)]
    colours = MultiChoice(["red", "green", "blue"])
    result = Voter(Scripted(replies), answer=colours, strategy=MajorityVote(20)).ask("Which?")
    assert (result.answer, result.confidence) == (answer, (agreeing + 1) / 22)
    assert result.field_agreement["green"] == (votes["B"] + 1) / 22


def test_a_long_run_of_underscores_is_read():
    # In quadratic time, this would take half an hour.
    answer = MultiChoice(["a wire", "a rod"])
    assert answer.read("x" + "_" * 400_000 + "y") is None
