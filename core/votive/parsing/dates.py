"""Find the full calendar dates in a text. The names of months and weekdays come from CLDR."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import date
from functools import cache
from typing import Any, NamedTuple

from votive.parsing.languages import LETTER, pattern, tables
from votive.parsing.markup import normal_forms

_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|°|-?(?:го|е)|\.)?"
_YEAR = r"(?P<year>\d{4}|\d{3}(?![.,]?\d))"
_MONTH = rf"(?P<name>tháng \d\d?|(?:{LETTER}|[^\W\d_]){{2,24}}+)\.?"
_TIME = r"(?:(?:T|,? (?:at )?)\d\d?:\d\d(?::[\d.]++)? ?(?:[ap]\.?m\b|Z|UTC|[+-]\d\d:?\d\d)?)?"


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
    names = {name for code in _codes(locale) for name, _ in _names(code, "days") if len(name) > 2}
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
        months = _months(parts["name"].casefold(), locale)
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


def _months(name: str, locale: str | None) -> set[int]:
    """Return the months that a name may mean. The locale's meaning, then English, comes first."""
    for codes in ((locale or "en",), ("en", "en_GB"), _codes(locale)):
        if months := _month_table(codes).get(name):
            return months
    return set()


@cache
def _month_table(codes: tuple[str, ...]) -> dict[str, set[int]]:
    table: dict[str, set[int]] = {}
    for code in codes:
        for name, month in _names(code, "months"):
            table.setdefault(name, set()).add(month)
    return table


def _codes(locale: str | None) -> tuple[str, ...]:
    return (*tables(), *([locale] if locale else []))


def _names(code: str, kind: str) -> Iterator[tuple[str, int]]:
    from babel import Locale

    contexts: Any = getattr(Locale.parse(code), kind)
    for context in ("format", "stand-alone"):
        for width in ("wide", "abbreviated"):
            for number, name in contexts[context][width].items():
                yield normal_forms(name).casefold().rstrip("."), number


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
