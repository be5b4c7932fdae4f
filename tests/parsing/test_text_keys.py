from fractions import Fraction

import pytest

from votive.parsing.text_keys import details, figures, mentioned, quantities


def test_figures_are_found_in_every_notation_and_in_order():
    text = "The third A380 left at 5:30 pm with twenty-one crew, _85%_ of $1.2 million and 三十天."
    assert [(figure.text, figure.value) for figure in figures(text)] == [
        ("third", 3),
        ("380", 380),
        ("5:30 pm", Fraction(35, 2)),
        ("twenty-one", 21),
        ("85%", 85),
        ("$1.2 million", 1_200_000),
        ("三十", 30),
    ]
    assert all(text.startswith(figure.text, figure.start) for figure in figures(text))


@pytest.mark.parametrize(
    ("text", "other", "same"),
    [
        ("it cost 1.5 million", "it cost 1,500,000", True),
        ("it cost 5 million", "it cost 5 billion", False),
        ("it takes two hundred days", "it takes 200 days", True),
        ("it opens at 17:00", "it opens at 5 pm", True),
        ("it opens at 10:30", "it opens at 10:00 for 30 people", False),
        ("期限为三十天", "期限为30天", True),
        ("期限为三十天", "期限为十四天", False),
        ("version 1.2.3", "version 1.2.4", False),
    ],
)
def test_a_detail_and_a_quantity_agree_on_which_numbers_are_equal(text, other, same):
    (detail,) = details(text)
    assert (not detail.keys.isdisjoint(mentioned(other))) is same
    assert (quantities(text)[0].value == quantities(other)[0].value) is same
