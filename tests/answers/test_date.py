import random
from datetime import date, timedelta

import pytest
from babel.dates import format_date

from votive import ConfigError, Date
from votive.parsing.languages import tables


@pytest.mark.parametrize(
    "reply",
    [
        "Built on 13 August 1961.\nAnswer: **1989-11-09**",
        "Answer: Thursday, Nov. 9th, 1989.",
        "Answer: the 9th of November 1989 [2]",
        "Answer: 1989-11-09 (November 9, 1989)",
        "Answer: 1989-11-09T18:53:00Z",
        "Answer: 09-Nov-1989. It opened before midnight.",
        "\\boxed{\\text{November 9, 1989}}",
        '{"answer": "1989/11/09"}',
        "The wall fell on November 9, 1989. Hope this helps!",
        "Yesterday was November 8, 1989. So today is November 9, 1989.",
        "9 November 1989\n\nIt had stood for 28 years.",
        "Die Mauer fiel am 9. November 1989.",
        "Respuesta: el 9 de noviembre de 1989",
        "Ответ: 9 ноября 1989 года",
        "答案：1989年11月9日",
        "Answer: ٩ نوفمبر ١٩٨٩",
    ],
)
def test_a_date_is_read_in_any_spelling(reply):
    assert Date().read(reply) == date(1989, 11, 9)


@pytest.mark.parametrize(
    "words",
    [
        "November 1989",
        "9 November",
        "9/11/89",
        "1989-02-30",
        "9-11 November 1989",
        "November 9 or 10, 1989",
        "1989-11-09 or 1989-11-10",
        "1989-11-09\n1989-11-10",
        "before November 9, 1989",
        "the day after 9 November 1989",
        "9 November 1989 or later",
        "not 1989-11-09",
        "15 March 440 BC",
        "vor dem 9. November 1989",
        "hasta el 9 de noviembre de 1989",
        "1989年11月9日之前",
        "YYYY-MM-DD",
        "1989-11-091",
    ],
)
def test_a_partial_doubtful_or_impossible_date_is_unread(words):
    assert Date(locale="en_GB").read(f"Answer: {words}") is None


def test_a_date_on_the_way_to_the_answer_is_not_the_answer():
    assert Date().read("Today is May 3, 2020. Tomorrow is the next day.") is None


@pytest.mark.parametrize(
    ("locale", "value"),
    [
        *((locale, None) for locale in (None, "en", "ja")),
        ("en-US", date(2020, 3, 4)),
        ("en_GB", date(2020, 4, 3)),
        ("de", date(2020, 4, 3)),
    ],
)
def test_only_an_ambiguous_date_needs_a_locale(locale, value):
    assert Date(locale=locale).read("Answer: 03/04/2020") == value
    assert Date(locale=locale).read("Answer: 13/04/2020") == date(2020, 4, 13)


def test_an_unknown_locale_is_refused():
    with pytest.raises(ConfigError, match="klingon"):
        Date(locale="klingon")


@pytest.mark.parametrize("locale", [*tables(), "sv", "hu", "cs", "hr", "fi", "el", "he", "en_IN"])
def test_a_date_written_by_babel_reads_as_itself_or_not_at_all(locale):
    rng = random.Random(locale)
    for _ in range(6):
        day = date(1900, 1, 1) + timedelta(rng.randrange(60_000))
        for width in ("short", "medium", "long", "full"):
            reply = f"Answer: {format_date(day, width, locale)}"
            assert Date().read(reply) in (day, None), reply
            must_read = width in ("long", "full") and locale in tables()
            assert Date(locale=locale).read(reply) in (day, day if must_read else None), reply
