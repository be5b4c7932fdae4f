import pytest

from votive.parsing.sentences import sentence_spans, sentences


@pytest.mark.parametrize("initials", [False, True])
@pytest.mark.parametrize(
    "parts",
    [
        ["Dr. Lee paid $3.50 on Jan. 5.", "It was No. 2."],
        ["He moved to the U.S.", "The rest stayed."],
        ["Acme Inc. Holdings grew, e.g. in Peru.", "**It fell!**", "iPhones sold well."],
        ["Refunds take a week. [1]", "Postage is free [2]."],
        ["可以退款吗？", "可以。"],
        ["यह मुफ़्त है।", "कोई शुल्क नहीं।"],
    ],
)
@pytest.mark.parametrize("space", [" ", "\u00a0", "\n"])
def test_answers_and_prose_are_split_alike(parts, space, initials):
    assert sentences(space.join(parts), initials=initials) == parts


@pytest.mark.parametrize(
    ("head", "rest"),
    [("John F.", "Kennedy won."), ("1.", "Open the box."), ("Er kam am 3.", "Mai.")],
)
def test_the_caller_says_if_a_letter_or_a_number_can_end_a_sentence(head, rest):
    assert sentences(f"{head} {rest}") == [head, rest]
    assert sentences(f"{head} {rest}", initials=True) == [f"{head} {rest}"]


def test_a_wrapped_line_does_not_end_a_sentence_of_a_paragraph():
    text = "- It is\nfree. Ask us."
    assert list(sentence_spans(text, 2, len(text))) == [(2, 13), (14, 21)]
