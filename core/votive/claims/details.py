"""Find the numbers, dates and names of a claim that a text lacks.

Judges are least reliable on texts that differ in one digit or one name, and those differences
matter most. This check can only lower a score.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property

from votive.answers.semantic.quantities import QuantitySet, quantities
from votive.answers.semantic.words import stems
from votive.claims.passages import folded
from votive.parsing.markup import normal_forms
from votive.parsing.numerals import numerals

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTH = re.compile(
    r"(?:jan|febr?)(?:uary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sept?(?:ember)?"
    r"|oct(?:ober)?|(?:nov|dec)(?:ember)?"
)
_NUMERIC_DATE = re.compile(r"\b\d{4}-(\d\d)-\d\d\b|\b(\d\d?)[/.](\d\d?)[/.]\d{2,4}\b")
_DIGITS = r"\d++(?:[.,:]\d++|[ ']\d{3}(?!\d))*+"
_UNIT = r"(?: ?%| ?° ?[CF]| ?[ap]\.m\.|[ -]?[A-Za-z]+(?:(?<=illion) [a-z]+)?)?"
_FIGURE = re.compile(rf"(?P<written>[$€£]?(?P<digits>{_DIGITS})%?){_UNIT}")
_ROUNDED = re.compile(r"(?i)\b(?:about|around|approximately|roughly|nearly|almost) \Z")
_ONE_UNIT = re.compile(r"(?i)\b(?:an?|per|each|every) (?=(?:hour|day|week|month|year|decade)\b)")
# Capitals mark names in English. In German they mark every noun.
_ENGLISH = re.compile(r"\b(?:the|of|is|are|and|by|to|from|with|has|have|at|on|for|was born)\b")
_CAPITALISED = re.compile(r"(?<=[\w,;] )\(?([A-ZÀ-Þ][^\W\d_]{2,})")
_LABEL = re.compile(r"(?:\A|(?<=, ))[^:,]{1,60}: ")
_NAME_PREFIX = 4


class Details:
    """Holds the numbers and words of one text, for exact look-up."""

    def __init__(self, text: str) -> None:
        self._text = _normal(text)

    @cached_property
    def _quantities(self) -> QuantitySet:
        return QuantitySet(quantities(_ONE_UNIT.sub("1 ", self._text)))

    @cached_property
    def _digits(self) -> set[str]:
        whole = {_bare(number) for number in re.findall(_DIGITS, self._text)}
        return whole | {
            _bare(part) for part in re.findall(r"(?<![\d.,])\d++(?![.,]\d)", self._text)
        }

    @cached_property
    def _words(self) -> set[str]:
        words = re.findall(r"[^\W\d_]+", folded(self._text))
        months = {
            month
            for date in _NUMERIC_DATE.findall(self._text)
            for number, month in enumerate(_MONTHS.split(), 1)
            if number in map(int, filter(None, date))
        }
        return {*map(_name_key, words), *months}

    @cached_property
    def _initials(self) -> str:
        return "".join(re.findall(r"\b[A-Z]", self._text))

    def has_number(self, phrase: str, digits: str) -> bool:
        """Look for a number with its unit, in any notation: "2 weeks" is "fourteen days"."""
        stated = quantities(phrase)[:1]
        if stated and stated[0] in self._quantities:
            return True
        # The same digits will do, unless a unit is known to differ. "1.000,5" is "1,000.5".
        has_unit = bool(stated and stated[0].dimension) and digits.isdigit()
        return _bare(digits) in self._digits and not (has_unit and self._has_unit(digits))

    def has_name(self, name: str) -> bool:
        return _name_key(folded(name)) in self._words or (name.isupper() and name in self._initials)

    def _has_unit(self, digits: str) -> bool:
        """Check if every mention of a number has a unit. In "5 to 7 days", 5 has none."""
        mentions = (quantities(m[0]) for m in _FIGURE.finditer(self._text) if m["digits"] == digits)
        return all(found and found[0].dimension for found in mentions)


def missing_numbers(claim: str, texts: Sequence[Details]) -> list[str]:
    """Return the numbers of `claim` that none of `texts` holds, as they were written."""
    return [
        written
        for written, phrase, digits in _numbers(_normal(claim))
        if not any(text.has_number(phrase, digits) for text in texts)
    ]


def missing_names(claim: str, texts: Sequence[Details]) -> list[str]:
    """Return the names, months and weekdays of an English `claim` that none of `texts` holds."""
    claim = _LABEL.sub("", claim)
    if not _ENGLISH.search(claim) and not re.search(r" [a-z]+(?:ed|s) ", claim):
        return []
    names = dict.fromkeys(name for name in _CAPITALISED.findall(claim) if stems(name))
    return [name for name in names if not any(text.has_name(name) for text in texts)]


def _numbers(claim: str) -> Iterator[tuple[str, str, str]]:
    """Yield each number as written, with the word after it, and its digits alone."""
    for found in _FIGURE.finditer(claim):
        if not _ROUNDED.search(claim[max(0, found.start() - 15) : found.start()]):
            yield found["written"], found[0], found["digits"]
    # A number in words counts only with a unit: "two options" is the reply's own count.
    for numeral in numerals(claim):
        if numeral.spelled and (unit := re.match(_UNIT, claim[numeral.end : numeral.end + 30])):
            phrase = claim[numeral.start : numeral.end] + unit[0]
            if any(quantity.dimension for quantity in quantities(phrase)):
                yield phrase, phrase, str(numeral.value)


def _normal(text: str) -> str:
    text = normal_forms(text).replace("**", "")
    return text if text.isascii() else re.sub(r"\d", lambda d: str(unicodedata.digit(d[0])), text)


def _bare(number: str) -> str:
    """Drop the separators of thousands and the zeros that change nothing."""
    number = re.sub(r"[.,' ](?=\d{3}(?!\d))", "", number).replace(",", ".")
    return re.sub(r"\A0+(?=\d)|[.:]0+\Z", "", number)


def _name_key(word: str) -> str:
    """Shorten a word, so that "Italian" matches "Italy" and "Sept" matches "September"."""
    return word[:3] if _MONTH.fullmatch(word) else word[:_NAME_PREFIX]
