"""Recognise the unit that is written with a number, so that 5 km and 5 m can be told apart."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

from votive.parsing.languages import LETTER, UNSPACED, language_of, phrases, tables
from votive.parsing.markup import normal_forms

_MAX_LENGTH = 32
_INSIDE_A_WORD = re.compile(rf"(?<![{UNSPACED}])(?:{LETTER}|[\d^])")
# CLDR lists few of the SI prefixes with each unit, and no currency codes.
_SYMBOL = r"""(?x) (?: [fpnµμmckMGT]? (?:mol|Wh?|Hz|Pa|eV|bps|Gy|Sv|Bq|[VANJΩ])
    | [fpnµμm] [gmsLMF] | CHF|NZD|HKD|SGD|SEK|NOK|DKK|PLN|CZK|RUB|TRY|BRL|ZAR|KRW|IDR|AED ) \b"""
_PER = r" ?(?:/|(?:per|an?|each|every) ) ?"


class Unit(NamedTuple):
    """Holds what a unit can mean, as "pounds" has two meanings. An empty set is not stated."""

    names: frozenset[str] = frozenset()
    per: frozenset[str] = frozenset()
    """The "hour" of "miles per hour"."""

    def shared_with(self, other: Unit) -> Unit | None:
        """Return the meanings that both units allow, or None if the units differ."""
        pairs = list(zip(self, other, strict=True))
        if any(ours and theirs and not ours & theirs for ours, theirs in pairs):
            return None
        return Unit(*(ours & theirs or ours | theirs for ours, theirs in pairs))


def unit_at(text: str, locales: tuple[str, ...] = ()) -> tuple[Unit, int]:
    """Return the unit that `text` starts with and its length, which is 0 if there is none."""
    names, length = _longest(text, locales)
    parts = [name.partition("-per-") for name in names]
    per = frozenset(part[2] for part in parts if part[2])
    if joint := re.match(_PER, text[length:]):
        below, more = _longest(text[length + joint.end() :], locales)
        if below:
            per, length = per | below, length + joint.end() + more
    return Unit(frozenset(part[0] for part in parts), per), length


def unit_around(before: str, number: str, after: str, locales: tuple[str, ...]) -> Unit:
    """Return the unit of a number: the one after it, or else a currency or an era before it."""
    unit = unit_at(after.lstrip(" -*"), locales)[0] if after else Unit()
    lead = re.search(r"(?:[$€£¥₹]|\b(?:[A-Z]{3}|AD|Rs))(?=[ .-]{0,2}\d)", before[-5:] + number)
    if lead and not unit.names:
        return unit._replace(names=_longest(lead[0], locales)[0])
    return unit


def _longest(text: str, locales: tuple[str, ...]) -> tuple[frozenset[str], int]:
    text = text[:_MAX_LENGTH]
    if not re.match(r"[^\s.,;:)]", text) or re.match(r"in (?!\()\w", text):
        return frozenset(), 0
    spellings = _spellings(locales)
    for end in range(len(text), 0, -1):
        if not _INSIDE_A_WORD.match(text, end):
            written = re.sub(r"(?<=[a-z])(?=[23]\Z)", "^", text[:end])
            # Case tells mW from MW, and is ignored only if no unit is spelled exactly so.
            if names := spellings.get(written) or spellings.get(written.lower()):
                return names, end
    symbol = re.match(_SYMBOL, text)
    return (frozenset({symbol[0]}), symbol.end()) if symbol else (frozenset(), 0)


@lru_cache(maxsize=32)
def _spellings(locales: tuple[str, ...]) -> Mapping[str, frozenset[str]]:
    exact: dict[str, set[str]] = {}
    for locale in ("en", "en_GB", *locales):
        for spelling, names in unit_names(locale).items():
            exact.setdefault(spelling, set()).update(names)
    folded: dict[str, set[str]] = {}
    for spelling, names in exact.items():
        if len(spelling) > 2:
            folded.setdefault(spelling.lower(), set()).update(names)
    return {spelling: frozenset(names) for spelling, names in (folded | exact).items()}


@cache
def unit_names(locale: str) -> Mapping[str, set[str]]:
    """Map each spelling of a unit in a locale's CLDR data to what it can mean, as "meter"."""
    from babel import Locale

    found: dict[str, set[str]] = {}
    # Babel has no public way to list the units.
    for unit, by_length in Locale.parse(locale)._data["unit_patterns"].items():
        name = unit.partition("-")[2].removesuffix("-person")
        for length in ("long", "short"):
            for count, form in by_length.get(length, {}).items():
                if count != "per" and isinstance(form, str) and form.startswith("{0}"):
                    found.setdefault(normal_forms(form[3:]).strip(" ."), set()).add(name)
    for unit, listed in tables().get(language_of(locale), {}).get("units", {}).items():
        for spelling in phrases(listed):
            found.setdefault(spelling, set()).add(unit.partition("-")[2] or unit)
    found.pop("", None)
    return found


class _Int(int):
    unit: Unit


class _Float(float):
    unit: Unit


def with_unit(number: int | float, unit: Unit) -> int | float:
    """Return a number that behaves like `number` and, if a unit is stated, carries it."""
    if not any(unit):
        return number
    carrier = _Int(number) if isinstance(number, int) else _Float(number)
    carrier.unit = unit
    return carrier


def without_unit(answer: Any) -> Any:
    """Return a number as a plain int or float, and any other answer as it is."""
    return answer.real if isinstance(answer, _Int | _Float) else answer
