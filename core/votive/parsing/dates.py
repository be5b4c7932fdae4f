"""Find the full calendar dates in a text. The names of months and weekdays come from CLDR."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import date
from functools import cache
from itertools import product
from typing import NamedTuple

from votive.parsing.languages import LETTER, pattern, tables
from votive.parsing.markup import normal_forms

_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|°|-?(?:го|е)|\.)?"
_YEAR = r"(?P<year>\d{4}|\d{3}(?![.,]?\d))"
_MONTH = rf"(?P<name>tháng \d\d?|(?:{LETTER}|[^\W\d_]){{2,24}}+)\.?"
_TIME = r"(?:(?:T|,? (?:at )?)\d\d?:\d\d(?::[\d.]++)? ?(?:[ap]\.?m\b|Z|UTC|[+-]\d\d:?\d\d)?)?"
_WIDTHS = ("wide", "abbreviated")


class FoundDate(NamedTuple):
    start: int
    end: int
    value: date | None
    """None for a day that does not exist, and for an ambiguous one such as 03/04/2020."""


def find_dates(text: str, locale: str | None = None) -> list[FoundDate]:
    """List the dates that have a day, a month and a year in full. `text` is in normal forms."""
    found = [
        FoundDate(*match.span(), _valid(match["year"], *month_and_day))
        for form in _forms()
        for match in form.finditer(text)
        if (month_and_day := _month_and_day(match, locale))
    ]
    kept: list[FoundDate] = []
    for each in sorted(found, key=lambda each: (each.start, -each.end)):
        if not kept or each.start >= kept[-1].end:
            kept.append(each)
    return kept


@cache
def weekday_pattern(locale: str | None) -> str:
    """Return a regular expression for the name of any weekday."""
    names = (name for name in _names("days", (*tables(), locale or "en")) if len(name) > 2)
    listed = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return rf"(?<!{LETTER})(?i:{listed})(?!{LETTER})"


@cache
def _forms() -> list[re.Pattern[str]]:
    gap = rf"(?:[,،]? (?:{pattern('on')} ){{0,2}}|[-/,])"
    forms = (
        r"(?P<year>\d{4})(?P<mark>[-/.]) ?(?P<month>\d\d?)(?P=mark) ?(?P<day>\d\d?)",
        r"(?P<year>\d{3,4}) ?[年년] ?(?P<month>\d\d?) ?[月월] ?(?P<day>\d\d?) ?[日일号]",
        r"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<second>\d\d?)(?P=mark) ?(?P<year>\d{4})",
        rf"{_DAY}{gap}{_MONTH}{gap}{_YEAR}",
        rf"(?<!{LETTER}){_MONTH}{gap}{_DAY}{gap}{_YEAR}",
        rf"(?P<year>\d{{4}})\.?{gap}{_MONTH}{gap}{_DAY}",
    )
    return [re.compile(rf"(?i)(?<!\d){form}{_TIME}(?:(?<!\d)|(?!\d))") for form in forms]


def _month_and_day(match: re.Match[str], locale: str | None) -> tuple[int, int] | None:
    """Return None if the match is no date at all, and zeros if its month is in doubt."""
    parts = match.groupdict()
    if "month" in parts:
        return int(parts["month"]), int(parts["day"])
    if "name" in parts:
        # The locale's meaning of a name, then English, comes first.
        tiers = ((locale or "en",), ("en", "en_GB"), tuple(tables()))
        meanings = (_names("months", codes).get(parts["name"].casefold()) for codes in tiers)
        months = next(filter(None, meanings), None)
        return (min(months) if len(months) == 1 else 0, int(parts["day"])) if months else None
    first, second = int(parts["first"]), int(parts["second"])
    if first == second or max(first, second) > 12:
        return min(first, second), max(first, second)
    return {"Md": (first, second), "dM": (second, first)}.get(_order(locale), (0, 0))


def _valid(year: str, month: int, day: int) -> date | None:
    try:
        return date(int(year), month, day)
    except ValueError:
        return None


@cache
def _names(kind: str, locales: tuple[str, ...]) -> Mapping[str, set[int]]:
    """Map each name of the "months" or the "days" to the numbers that it may mean."""
    from babel import Locale

    table: dict[str, set[int]] = {}
    for locale, context, width in product(locales, ("format", "stand-alone"), _WIDTHS):
        for number, name in getattr(Locale.parse(locale), kind)[context][width].items():
            table.setdefault(normal_forms(name).casefold().rstrip("."), set()).add(number)
    return table


@cache
def _order(locale: str | None) -> str:
    """Return the order of day and month in a locale's dates that end with the year, or ""."""
    # English is written in both orders, so it needs a country.
    if locale in (None, "en"):
        return ""
    from babel import Locale

    short = Locale.parse(locale).date_formats["short"].pattern
    order = "".join(dict.fromkeys(re.findall("[yMd]", short)))
    return order[:2] if order.endswith("y") else ""
