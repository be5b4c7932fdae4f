from itertools import permutations

import pytest

from votive.answers.typical import most_typical, unshared_details

REFUNDS = [
    "You can return unused items within 30 days for a full refund [2].",
    "Unused items may be sent back within thirty days, and you get your money back [2].",
    "## Refund Policy\n1. Send it back unused within 30 days [2].\n2. We refund you in full.",
    "**Return Window:** 30 days. If the item is unused, the refund is complete (Source 2).",
]
FEE = "You can return unused items within 30 days for a refund, minus a 15% restocking fee [2]."


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (REFUNDS, FEE),
        (REFUNDS, FEE.replace("15%", "fifteen percent")),
        (REFUNDS, REFUNDS[0].replace("[2]", "[4]")),
        (REFUNDS, REFUNDS[0].replace("items", "items to Walmart")),
        (REFUNDS, REFUNDS[0].replace("[2]", "minus a restocking fee [2]")),
        (
            ["30天内可以退款。", "可以在30天内退款。", "退款期限是30天。"],
            "30天内可以退款，但收取手续费。",
        ),
        (["वापसी ३० दिन में होती है।", "30 दिन में वापसी होती है।"], "वापसी ३० दिन में होती है, शुल्क १५ है।"),
        (["Fees [1]. Dates [2].", "The fees [1]. The dates [2]."], "Fees [2]. Dates [1]."),
    ],
)
def test_the_odd_reply_is_not_chosen_and_order_changes_nothing(usual, odd):
    orders = list(permutations([*usual, odd]))[::5]
    chosen = {texts[most_typical(texts, range(len(texts)))] for texts in orders}
    assert odd not in chosen
    assert len(chosen) == 1


def test_a_detail_of_two_samples_in_five_is_not_shown():
    texts = [FEE, FEE, *REFUNDS[1:]]
    assert most_typical(texts, range(5)) > 1


def test_a_bare_answer_does_not_beat_prose_that_the_others_share():
    texts = ["30 days", REFUNDS[0], REFUNDS[0].replace("can", "may"), REFUNDS[1]]
    assert most_typical(texts, range(4)) in (1, 2)


def test_only_the_given_indexes_can_be_chosen():
    assert most_typical([*REFUNDS, FEE], [4]) == 4
    assert most_typical(["", "", "…"], [1, 2]) == 1


@pytest.mark.parametrize(
    ("text", "others", "unshared"),
    [
        (FEE, REFUNDS, ["15%"]),
        ("It takes 30 days [4].", ["It takes 30 days [2], for 4 items."], ["[4]"]),
        ("It takes two weeks.", ["It takes 3 weeks."], ["two"]),
        ("It is in Austria.", ["It is in Australia."], ["Austria"]),
        ("It was -5 degrees.", ["It was 5 degrees."], ["-5"]),
        ("Write to help@acme.test.", ["Write to us."], ["help@acme.test"]),
        ("请联系Walmart退款。", ["请联系商店退款。"], ["Walmart"]),
        ("It costs $1,200.00 [1-3].", ["The price is 1200 dollars [1][2][3]."], []),
        ("It is sold in the US and Europe.", ["European and United States shops sell it."], []),
        ("It is sold in the United States.", ["U.S. shops sell it."], []),
        ("Sure! Two things matter. First, I think: Keep it.", ["keep it"], []),
        ("Die Ware ist in der Frist frei.", ["Das Produkt ist kostenlos."], []),
        ("Half is 12 / 2 = 6, so 18.", ["One and a half times 12 is 18."], []),
        (FEE, [], []),
        *((text, [other for other in REFUNDS if other != text], []) for text in REFUNDS),
    ],
)
def test_unshared_details_are_facts_that_no_other_text_has(text, others, unshared):
    assert unshared_details(text, others) == unshared


def test_a_reply_that_says_nothing_does_not_win_for_having_no_detail():
    texts = [
        "See the handbook.",
        "School visits take place on Tuesdays, and last 90 minutes.",
        "School visits must be booked three weeks ahead.",
        "School visits take place at Harrow Mill, and end with a lesson.",
    ]
    assert most_typical(texts) != 0


def test_a_possessive_in_a_passage_is_no_detail():
    texts = ["It was built in 1820.", "It was built in 1820, in 40 days."]
    assert most_typical(texts, passages=["The mill's wheel dates from 1820."]) == 0
