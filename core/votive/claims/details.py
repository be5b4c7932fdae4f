"""Find the numbers, dates and names of a claim that the evidence lacks.

Judges are least reliable on texts that differ in one digit or one name, and those differences
matter most. This check can only lower a score, so it accepts any notation, unit or form of a word.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from votive.answers.semantic.wording import stems
from votive.claims.passages import unaccented
from votive.parsing.citations import without_citations
from votive.parsing.details import (
    Detail,
    Figure,
    Quantity,
    QuantitySet,
    as_fact,
    details,
    figures,
    measure,
    mentioned,
    quantities,
)
from votive.parsing.markup import ascii_digits, normal_forms
from votive.parsing.text_keys import tokens

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTH = re.compile(
    r"(?:jan|febr?)(?:uary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sept?(?:ember)?"
    r"|oct(?:ober)?|(?:nov|dec)(?:ember)?"
)
_NUMERIC_DATE = re.compile(r"\b\d{4}-(\d\d)-\d\d\b|\b(\d\d?)[/.](\d\d?)[/.]\d{2,4}\b")
_ROUNDED = re.compile(r"(?i)\b(?:about|around|approximately|roughly|nearly|almost) \Z")
_ONE_UNIT = re.compile(r"(?i)\b(?:an?|per|each|every) (?=(?:hour|day|week|month|year|decade)\b)")
# The names of a table's columns are the reply's own words.
_COLUMN = re.compile(r"(?<=, )[^:,]{1,60}: ")
_NAME_PREFIX = 4
_ENDINGS = ("an", "ans", "ish", "ese", "ic", "ch")
_DAY = re.compile(
    rf"(?i)\b(?P<day>\d\d?)(?:st|nd|rd|th)? (?:of )?(?=(?-i:[A-Z]))(?P<month>{_MONTH.pattern})\b"
    rf"|\b(?=(?-i:[A-Z]))(?P<first>{_MONTH.pattern})\.? (?P<second>\d\d?)(?:st|nd|rd|th)?\b"
)
# A century, and the count of a list that follows, are worked out and not quoted.
_DERIVED = re.compile(r"(?i)\d\d?(?:st|nd|rd|th)[ -]centur|\d (?:[a-z]+ ){0,2}[a-z]+s:")


class Details:
    """Holds the numbers and words of one text, for exact look-up."""

    def __init__(self, text: str) -> None:
        self._text = _normal(without_citations(text))

    @cached_property
    def _quantities(self) -> QuantitySet:
        return QuantitySet(quantities(_ONE_UNIT.sub("1 ", self._text)))

    @cached_property
    def _keys(self) -> set[str]:
        dates = [date[0] for date in _NUMERIC_DATE.finditer(self._text)]
        parts = (tokens(date.replace(".", "/")) for date in dates)
        return mentioned(self._text).union(*parts)

    @cached_property
    def _months(self) -> set[str]:
        dates = _NUMERIC_DATE.findall(self._text)
        numbers = {int(part) for date in dates for part in date if part}
        named = (word[:3] for word in self._words if _MONTH.fullmatch(word))
        return {*named, *(month for at, month in enumerate(_MONTHS.split(), 1) if at in numbers)}

    @cached_property
    def _words(self) -> tuple[str, ...]:
        return tokens(self._text)

    @cached_property
    def _initials(self) -> str:
        return "".join(word[0] for word in self._words)

    @cached_property
    def _days(self) -> dict[str, set[str]]:
        """Map each month that is named to the numbers that stand near it."""
        days: dict[str, set[str]] = {}
        for at, word in enumerate(self._words):
            if _MONTH.fullmatch(word):
                near = self._words[max(0, at - 4) : at + 2]
                following = " ".join(self._words[at + 1 : at + 6])
                listed = re.match(
                    r"(?:the )?\d\d?\b(?: (?:\d\d?|st|nd|rd|th|to|and)\b)*", following
                )
                days.setdefault(word[:3], set()).update(near, listed[0].split() if listed else ())
        return days

    def has_number(self, figure: Figure, quantity: Quantity) -> bool:
        """Look for a number with its unit, in any notation: "2 weeks" is "fourteen days"."""
        if quantity in self._quantities:
            return True
        # The same digits will do, unless a unit is known to differ. "1.000,5" is "1,000.5".
        if quantity.dimension not in (None, "year") and not re.search(r"\d\D\d", figure.text):
            return False
        digits = [token for token in tokens(figure.text) if token[-1].isdecimal()]
        return self._keys.issuperset(digits or figure.keys)

    def has_name(self, name: Detail) -> bool:
        if not self._keys.isdisjoint(name.keys):
            return True
        word = name.text.casefold()
        if name.kind != "name":
            return False
        if _MONTH.fullmatch(word):
            return word[:3] in self._months
        if name.text.isupper() and word in self._initials:
            return True
        # "Italian" matches "Italy", but "Austria" does not match "Australia".
        alike = (other for other in self._words if other[:_NAME_PREFIX] == word[:_NAME_PREFIX])
        return any(word.endswith(_ENDINGS) or other.endswith(_ENDINGS) for other in alike)

    def has_day(self, day: str, month: str) -> bool:
        """Look for a day beside its month, so that a 5 elsewhere does not confirm "5 May"."""
        if day in self._days.get(month, ()):
            return True
        is_numeric = month not in self._days or _NUMERIC_DATE.search(self._text) is not None
        return is_numeric and day in self._keys


def missing_numbers(claim: str, texts: Sequence[Details]) -> list[str]:
    """Return the numbers of `claim` that none of `texts` holds, as they were written."""
    missing = [
        written
        for written, figure, quantity in _quoted_numbers(_normal(claim))
        if not any(text.has_number(figure, quantity) for text in texts)
    ]
    for date in _DAY.finditer(claim):
        day, month = str(int(date["day"] or date["second"])), date["month"] or date["first"]
        if day not in missing and not any(text.has_day(day, month[:3].lower()) for text in texts):
            missing.append(date[0])
    return missing


def missing_names(claim: str, texts: Sequence[Details]) -> list[str]:
    """Return the names, months, weekdays and addresses of `claim` that none of `texts` holds."""
    found = details(_normal(_COLUMN.sub("", claim)))
    names = [d for d in found if d.kind != "number" and stems(d.text) and d.text[0] != "["]
    return [name.text for name in names if not any(text.has_name(name) for text in texts)]


def _quoted_numbers(claim: str) -> Iterator[tuple[str, Figure, Quantity]]:
    """Yield the numbers that a claim should have taken from the evidence as they are."""
    for figure in figures(claim):
        rounded = _ROUNDED.search(claim[max(0, figure.start - 15) : figure.start])
        written = as_fact(claim, figure)
        if written and not rounded and not _DERIVED.match(claim, figure.start):
            yield written, figure, measure(claim, figure)


def _normal(text: str) -> str:
    text = unaccented(normal_forms(text).replace("**", ""))
    return text if text.isascii() else ascii_digits(text)
