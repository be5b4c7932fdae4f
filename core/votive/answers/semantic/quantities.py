"""Extract the quantities from a text: numbers with units, years, times, ranks and codes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from votive.parsing.numerals import Numeral, numerals

_ORDINALS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
_RANKS = {word: rank for rank, word in enumerate(_ORDINALS.split(), 1)}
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
_UNITS = {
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
        return Quantity(numeral.value, *_UNITS[currency[0]])
    # An "m" after the digits is part of the numeral, and the "s" of "1920s" is no unit.
    after = _UNIT.match(text, numeral.end - bool(re.search(r"\dm\Z", written)))
    name = re.sub("[ -]", "", after[1]) if after and after[0] != "s" else ""
    lower = name.lower()
    if unit := _UNITS.get(name) or _UNITS.get(lower) or _UNITS.get(lower.removesuffix("s")):
        return Quantity(numeral.value, *unit)
    before = text[max(0, numeral.start - 8) : numeral.start]
    is_year = re.fullmatch(r"1\d{3}|20\d\d", written) and _BEFORE_A_YEAR.search(before)
    return Quantity(numeral.value, "year" if is_year else None)
