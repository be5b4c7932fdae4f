"""Find the numbers, names and citations in prose, which other texts can confirm or lack."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Literal, NamedTuple

from votive.parsing.languages import UNSPACED
from votive.parsing.markup import normal_forms
from votive.parsing.numerals import Numeral, numerals
from votive.parsing.text_keys import NUMBER, WORD, number_key, tokens

_SOURCE_WORDS = ("source", "document", "doc", "passage", "context", "ref")
_SOURCE = rf"(?i:{'|'.join(_SOURCE_WORDS)})s?[ :#]{{0,2}}"
_CITED = r"\d{1,3}(?:(?:[,;-] ?| and )\d{1,3}){0,20}+"
_CITATION = rf"(?:[\[【]\^?(?:{_SOURCE})?|\b{_SOURCE})({_CITED})(?!\d|[.,]\d)(?:[\]】]|(?<=\d)\b)"
_ADDRESS = r"(?:https?://|www\.)[^\s<>()\[\]]++|(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)++"
_NUMBERING = r"(?m)^[ \t>#*_-]*+(?:(?i:step) \d\d?\b|\(?\d\d?[.)](?=[ *]))|\(\d\)|\b[Ss]tep \d\b"
# Headings and labels have capitals whether or not they are names.
_TITLE = r"(?m)^[ \t>-]*+(?:#.*+|[*_ ]*+[^\n:.,]{1,40}:|\*\*[^\n*]++\*\*:?$)|\bAnswer\b"
_GERMAN = r"\b(?:der|das|und|ist|nicht|eine[mnr]?|wird|werden|von|Sie|für|können)\b"
_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
_SMALL = f"{_UNITS} fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth"
_SPELLED = (
    {word: value for value, word in enumerate(_SMALL.split())}
    | {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
    | {word: value for value, word in enumerate(_ORDINALS.split(), 1)}
    | {"once": 1, "twice": 2, "dozen": 12, "hundred": 100, "thousand": 1000}
)
# Checking the first three letters spares most words the long list.
_STARTS = "".join(f"[{''.join(sorted({word[at] for word in _SPELLED}))}]" for at in range(3))
_ONES = "|".join(_UNITS.split()[1:10])
_IN_WORDS = rf"(?i)\b(?={_STARTS})({'|'.join(_SPELLED)})(?:(?<=ty)[ -]({_ONES}))?\b"
_UNIT_AFTER = r" (?:percent|per cent|dollar|euro|pound|(?:business )?day|week|month|year|hour)"


class Detail(NamedTuple):
    kind: Literal["number", "citation", "name"]
    text: str
    keys: frozenset[str]
    """Another text confirms the detail if `mentioned` gives any of these for it."""


def details(text: str) -> list[Detail]:
    """List a text's distinct details. The numbering of a list or of steps is not one."""
    text = re.sub(_NUMBERING, "", normal_forms(text))
    rest = _without_citations(re.sub(_ADDRESS, "link", text) if _may_link(text) else text)
    found = [*_numbers(rest), *_citations(text), *_addresses(text), *_names(rest)]
    return list({detail.keys: detail for detail in reversed(found)}.values())[::-1]


def mentioned(text: str) -> set[str]:
    """Return the keys of all that a text mentions, in any case, ending or spelling."""
    text = re.sub(_NUMBERING, "", normal_forms(text))
    rest = _without_citations(text)
    keys = {key for token in set(tokens(rest)) for key in _stems(token)}
    keys.update(_spelled(match) for match in re.finditer(_IN_WORDS, rest))
    keys.update(_initials(run) for run in _capitalised(rest) if len(run) > 1)
    keys.update(a.replace(".", "").lower() for a in re.findall(r"\b(?:[A-Z]\.){2,6}", rest))
    return keys.union(*(detail.keys for detail in (*_citations(text), *_addresses(text))))


def _may_cite(text: str) -> bool:
    """Rule out most texts by a substring search, which is far quicker than the pattern."""
    folded = text.casefold()
    return any(sign in folded for sign in ("[", "【", *_SOURCE_WORDS))


def _may_link(text: str) -> bool:
    return "@" in text or "://" in text or "www." in text


def _without_citations(text: str) -> str:
    return re.sub(_CITATION, " ", text) if _may_cite(text) else text


def _numbers(text: str) -> Iterator[Detail]:
    for match in re.finditer(rf"(?=[$€£¥\d-])[$€£¥]?({NUMBER})(?::00)?%?", text):
        yield Detail("number", match[0], frozenset({number_key(match[1])}))
    for match in re.finditer(_IN_WORDS, text):
        # "Two things matter" and "first" are ways of writing, but "two weeks" is a fact.
        counted = re.match(_UNIT_AFTER, text[match.end() : match.end() + 16])
        if (counted and match[1].lower() not in _ORDINALS) or 12 < int(_spelled(match)) < 100:
            yield Detail("number", match[0], frozenset({_spelled(match)}))


def _spelled(match: re.Match[str]) -> str:
    return str(sum(_SPELLED.get(word.casefold(), 0) for word in match.groups() if word))


def _citations(text: str) -> Iterator[Detail]:
    for match in re.finditer(_CITATION, text) if _may_cite(text) else ():
        for first, last in re.findall(r"(\d+)(?:- ?(\d+))?", match[1]):
            for number in range(int(first), min(int(last or first), int(first) + 20) + 1):
                yield Detail("citation", f"[{number}]", frozenset({f"[{number}]"}))


def _addresses(text: str) -> Iterator[Detail]:
    for match in re.finditer(_ADDRESS, text) if _may_link(text) else ():
        address = match[0].rstrip(".,;:!?*_\"'/")
        key = re.sub(r"\A(?:https?://)?(?:www\.)?", "", address.lower())
        yield Detail("citation", address, frozenset({key}))


def _names(text: str) -> Iterator[Detail]:
    # German gives every noun a capital, so one capitalised word is no sign of a name.
    least = 2 if len(set(re.findall(_GERMAN, text))) > 1 else 1
    for run in _capitalised(re.sub(_TITLE, "\n", text), openers=False):
        whole = {_initials(run)} if len(run) > 1 else set()
        for word in run:
            if len(word) > 1 and (len(run) >= least or not word.istitle()):
                yield Detail("name", word, frozenset(_stems(word.casefold()) | whole))


def _capitalised(text: str, *, openers: bool = True) -> Iterator[list[str]]:
    """Yield each run of capitalised words, with or without a sentence's first word."""
    run: list[str] = []
    end = 0
    for match in re.finditer(WORD, text):
        word = match[0]
        capital = word[0].isupper()
        gap = text[end : match.start()] if capital else ""
        if capital and not openers and word.istitle():
            opens = not end or re.search(r"[.!?:\n|\"(—]| - ", gap)
            capital = not opens or re.search(rf"[{UNSPACED}] ?\Z", gap[-2:]) is not None
        if run and (gap != " " or not capital):
            yield run
            run = []
        if capital and word != "The":
            run.append(word)
        end = match.end()
    if run:
        yield run


def _initials(run: list[str]) -> str:
    return "".join(word[0] for word in run).casefold()


def _stems(word: str) -> set[str]:
    """Drop up to two letters of an ending, so that "Europe" meets "European"."""
    if word[-1].isdecimal():
        return {word}
    return {
        word,
        word.removesuffix("s") or word,
        *(s for s in (word[:-1], word[:-2]) if len(s) > 4),
    }


_RANK_WORDS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
_RANKS = {word: rank for rank, word in enumerate(_RANK_WORDS.split(), 1)}
_ROMAN = {"I": 1, "V": 5, "X": 10}

# Each dimension's units, by their size in its first one. A name with a capital is matched exactly.
_DIMENSIONS = {
    "time": "second,sec,s=1 minute,min=60 hour,hr,h=3600 day=86400 week=604800",
    "calendar": "month=1 year,yr=12 decade=120",
    "length": "metre,meter,m=1 millimetre,millimeter,mm=.001 centimetre,centimeter,cm=.01 "
    "kilometre,kilometer,km=1000 inch,inches=.0254 foot,feet,ft=.3048 mile,mi=1609.344",
    "mass": "gram,g=1 microgram,mcg,μg=.000001 milligram,mg=.001 kilogram,kilo,kg=1000 "
    "tonne=1000000 ounce,oz=28.349523125 lb=453.59237",
    "volume": "litre,liter,l=1 millilitre,milliliter,ml=.001",
    "data": "byte=1 kilobyte,kb=1e3 megabyte,mb=1e6 gigabyte,gb=1e9 terabyte,tb=1e12 "
    "kilobit,Kb,kbit,kbps=125 megabit,Mb,mbit,mbps=125e3 gigabit,Gb,gbit,gbps=125e6 "
    "KBps,kBps=1e3 MBps=1e6 GBps=1e9",
    "power": "watt,W=1 milliwatt,mW=1e-3 kilowatt,kw=1e3 megawatt,MW=1e6 gigawatt,gw=1e9",
    "energy": "watthour,wh=1 mWh=1e-3 kilowatthour,kwh=1e3 megawatthour,MWh=1e6 "
    "gigawatthour,gwh=1e9 terawatthour,twh=1e12",
    "frequency": "hertz,hz=1 mHz=1e-3 kilohertz,khz=1e3 megahertz,mhz=1e6 gigahertz,ghz=1e9",
    "share": "%,percent=.01",
    "celsius": "°c,celsius=1",
    "fahrenheit": "°f,fahrenheit=1",
    "dollars": "$,dollar,usd=1",
    "euros": "€,euro,eur=1",
    "pounds": "£,gbp=1",
}
_SIZES = {
    name: (dimension, Fraction(size))
    for dimension, units in _DIMENSIONS.items()
    for names, size in (unit.split("=") for unit in units.split())
    for name in names.split(",")
}

# These forms are skipped or misread by `numerals`.
_SPECIAL = re.compile(
    r"(?P<hour>\b\d\d?)(?::(?P<minute>\d\d))?(?: ?(?P<half_day>[apAP])\.?[mM]\b|(?<=:\d\d)\b)"
    r"|(?P<code>\b\d++(?:\.\d++){2,}|\b\d\d?/\d\d?/\d++|(?<=[A-Za-z])\d++(?:\.\d++)*+)"
    r"|(?i:\b(?P<tens>twenty|thirty)-|(?<!\d )(?<!\ba )(?<!one[ -])\b)"
    rf"(?P<rank>(?ai:{'|'.join(_RANKS)}))\b"
    r"|(?<=[a-z] )(?P<roman>[IVX]{2,6}\b|[VX]\b(?![-.]\w)|I(?=[.,;]|\Z))"
    r"|(?P<times>\b(?i:once|twice)(?= (?:an?|per|every|daily|weekly|monthly)\b))"
    r"|(?P<half>(?<!\ba )(?<!one[ -])\b[Hh]alf\b(?! an? (?:dozen|hundred|thousand|\w+illion)))"
)
_UNIT = re.compile(
    r"[ -]?(?:degrees? )?(%|° ?[CF]\b|[$€£]|per cent|[a-z]{0,4}watt[ -]hour|[^\W\d_]+)"
)
_BEFORE_A_YEAR = re.compile(r"(?i)(?:\b(?:in|since|from|by|until|year|of|during)|,) \Z")
_NO_QUANTITY = re.compile(
    r"(?i)\b(?:the|this|that|which|no|any|each) one\b|\bone of\b"
    r"|\baccording to (?:document|source|passage) \d++"
)


@dataclass(frozen=True)
class Quantity:
    """Holds `value` as it was written, and the `size` of its unit within `dimension`."""

    value: Fraction | str
    dimension: str | None = None
    size: Fraction = Fraction(1)

    @cached_property
    def amount(self) -> Fraction | str:
        return self.value if isinstance(self.value, str) else self.value * self.size


class QuantitySet:
    """Looks up quantities across units. A bare number also matches any unit or a percentage."""

    def __init__(self, stated: Sequence[Quantity]) -> None:
        self._amounts = {(quantity.dimension, quantity.amount) for quantity in stated}
        self._values = {quantity.value for quantity in stated}

    def __contains__(self, quantity: Quantity) -> bool:
        if quantity.dimension is None:
            return quantity.value in self._values or ("share", quantity.value) in self._amounts
        forms = {(quantity.dimension, quantity.amount), (None, quantity.value)}
        if quantity.dimension == "share":
            forms.add((None, quantity.amount))
        return not forms.isdisjoint(self._amounts)


def quantities(text: str) -> list[Quantity]:
    """Return the quantities of a plain sentence, in order."""
    found = {match.start(): _special(match) for match in _SPECIAL.finditer(text)}
    for pattern in (_SPECIAL, _NO_QUANTITY):
        text = pattern.sub(lambda match: ";" * len(match[0]), text)
    found |= {numeral.start: _measured(text, numeral) for numeral in numerals(text)}
    return [found[start] for start in sorted(found)]


def _special(match: re.Match[str]) -> Quantity:
    if match["hour"]:
        hour = int(match["hour"])
        if match["half_day"]:
            hour = hour % 12 + 12 * (match["half_day"] in "pP")
        return Quantity(hour + Fraction(int(match["minute"] or 0), 60), "clock")
    if match["rank"]:
        tens = {"twenty": 20, "thirty": 30}.get((match["tens"] or "").lower(), 0)
        return Quantity(Fraction(tens + _RANKS[match["rank"].lower()]))
    if match["roman"]:
        digits = [_ROMAN[letter] for letter in match["roman"]]
        pairs = zip(digits, [*digits[1:], 0], strict=True)
        return Quantity(Fraction(sum(-digit if digit < after else digit for digit, after in pairs)))
    if match["times"]:
        return Quantity(Fraction(1 if match["times"].lower() == "once" else 2))
    if match["half"]:
        return Quantity(Fraction(1, 2))
    return Quantity(Fraction(match[0]) if re.fullmatch(r"\d{1,9}(\.\d)?", match[0]) else match[0])


def _measured(text: str, numeral: Numeral) -> Quantity:
    written = text[numeral.start : numeral.end]
    if numeral.value is None:
        return Quantity(written)
    if currency := re.search(r"[$€£]", written):
        return Quantity(numeral.value, *_SIZES[currency[0]])
    # An "m" after the digits is part of the numeral, and the "s" of "1920s" is no unit.
    after = _UNIT.match(text, numeral.end - bool(re.search(r"\dm\Z", written)))
    name = re.sub("[ -]", "", after[1]) if after and after[0] != "s" else ""
    lower = name.lower()
    if unit := _SIZES.get(name) or _SIZES.get(lower) or _SIZES.get(lower.removesuffix("s")):
        return Quantity(numeral.value, *unit)
    before = text[max(0, numeral.start - 8) : numeral.start]
    is_year = re.fullmatch(r"1\d{3}|20\d\d", written) and _BEFORE_A_YEAR.search(before)
    return Quantity(numeral.value, "year" if is_year else None)
