import pytest

from votive.parsing.prose import prose_of


@pytest.mark.parametrize(
    ("prose", "line"),
    [
        ("It was built in 1823.", "\nAnswer: 1823"),
        ("It was built in 1823.", " **Answer:** 1823"),
        ("It was built in 1823.", "\n\n---\n**Final Answer: 1823**\n"),
        ("It was built in 1823.", "\n\n### Answer\n1823"),
        ("It was built in 1823.", "\nAnswer: \\boxed{1823}"),
        ("That makes $1,200.00 in all.", "\nAnswer: 1200"),
        ("The longest is the **Nile** [1].", "\nAnswer: The Nile."),
        ("Yes, you can.", "\nAnswer: yes"),
        ("首都是北京。", "\n答案：北京"),
    ],
)
def test_a_line_that_repeats_the_prose_is_dropped(prose, line):
    assert prose_of(f"<think>Hm.</think>{prose}{line}") == prose


@pytest.mark.parametrize(
    ("prose", "answer"),
    [
        ("Here is how.", "\n1. Open Settings\n2. Choose Security"),
        ("Here is how.", "\n1. Open Settings\n\n2. Choose Security"),
        ("Run this.", "\n```sh\nls -l\n```"),
        ("Three weeks is 21 days.", " Yes, if it is unused."),
        ("No fee applies.", " No"),
        ("It is 150 or so.", " 15"),
        ("It is 5 degrees.", " -5"),
        ("It is 1.5 metres.", " 5"),
        ("It is not refundable.", " refundable"),
        ("Das ist nicht relevant.", " relevant"),
        ("It is Paris or Lyon.", " Lyon"),
        ("Is it Paris? Let me see.", " Paris"),
        ("Bob beat Alice.", " Alice beat Bob"),
        ("It is written in C.", " C++"),
        ("It is in Paris.", " Paris [2]"),
        ("One is Paris.", " Paris\nLyon"),
    ],
)
def test_an_answer_that_the_prose_does_not_say_keeps_its_label(prose, answer):
    assert prose_of(f"{prose}\n\nAnswer:{answer}") == f"{prose}\n\nAnswer:{answer}"


@pytest.mark.parametrize(
    "reply",
    [
        "So the answer is 1823.",
        "Here is the answer: 1823",
        "```yaml\nanswer: 42\n```",
        "Q: Why?\nAnswer: Rain.\n\nQ: When?\nIn May.\nThat is all the FAQ says.\nMore soon.",
    ],
)
def test_a_label_that_belongs_to_the_prose_stays(reply):
    assert prose_of(reply) == reply


@pytest.mark.parametrize(
    ("reply", "answer", "prose"),
    [
        ("Answer: **1823**", "1823", "1823"),
        ("Answer: B", "billing", "billing"),
        ("B", "billing", "billing"),
        ('{"answer": "B"}', "billing", "billing"),
        (
            "It is about a charge.\nAnswer: (B)",
            "billing",
            "It is about a charge.\n\nAnswer: billing",
        ),
        ("It is about billing.\nAnswer: B", "billing", "It is about billing."),
        ("Old.\n**Answer: 1823**", "1823", "Old.\n**Answer: 1823**"),
        ("In 1823.\nAnswer: 1823\n\nSource: [1]", "1823", "In 1823.\n\nSource: [1]"),
        ("Answer:\n- Rocky\n  - Mars", "", "- Rocky\n  - Mars"),
        ("", "billing", "billing"),
    ],
)
def test_the_answer_is_shown_in_words(reply, answer, prose):
    assert prose_of(reply, answer) == prose
