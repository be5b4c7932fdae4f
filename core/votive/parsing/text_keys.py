"""Give keys to an answer, a word or a detail of prose, so that spellings compare as equal.

`figures` finds every number. `quantities` adds their units, to compare amounts. `details` and
`mentioned` give keys to numbers, names and citations, to look them up in another text.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from operator import attrgetter
from typing import Literal, NamedTuple

from votive.parsing.dates import find_dates
from votive.parsing.languages import UNSPACED
from votive.parsing.markup import ascii_digits, normal_forms, plain, split_citations
from votive.parsing.numerals import RANKS, numerals
from votive.parsing.units import unit_at, unit_names

# Before these, "A" is a name and not an article.
_ARTICLE = r"\A(?:the|an|a(?! (?:major|minor|flat|sharp|positive|negative|plus|minus|and|or)\b)) "
_THOUSANDS = r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})++(?!,?\d)"
# These are Spanish opening marks, and the vowel signs that Arabic and Hebrew mostly leave out.
_OPTIONAL_MARKS = r"[¡¿\u0640\u064b-\u0652\u0670\u05b0-\u05bc]"
# Case-sensitive units (mW and MW) are respelled so that case folding keeps them distinct.
_CASED_UNITS = (
    (re.compile(r"(?<=\d) ?m(?=(?:Wh?|Hz|Pa|J|e?V|N|Ω)\b)"), " milli"),
    (re.compile(r"(?<=\d) ?([kKMGT])b\b"), r" \1bit"),
    (re.compile(r"(?<=\d) ?([kKMGT])Bps\b"), r" \1B/s"),
)


def text_key(text: str) -> str:
    """Normalise `text` for comparison, dropping case, spacing, quotes and a leading article."""
    text = plain(normal_forms(str(text)))
    if not text.isascii():
        text = re.sub(_OPTIONAL_MARKS, "", re.sub("[《》〈〉]", '"', ascii_digits(text))) or text
    if "." in text:
        text = re.sub(r"\b(?:[a-z]\.){2,9}(?!\w)", lambda short: short[0].upper(), text)
        text = re.sub(r"\b([A-Z])\.(?: (?=[A-Z]\.))?(?!\d|[a-z])", r"\1", text)
    for unit, spelling in _CASED_UNITS:
        text = unit.sub(spelling, text)
    if text.count('"') != 1 or not re.search(r'\d"', text):  # else it stands for inches
        text = text.replace('"', " ")
    text = " ".join(text.replace("İ", "I").casefold().replace("—", "-").split())
    if text.isalpha():
        return text
    text = re.sub(r"(?<=[^\W\d]{2})(?:[!.;,]\Z|, |-(?=[^\W\d]{2}))", " ", text).strip()
    text = re.sub(_ARTICLE + r"(?=\w\w)", "", text)
    text = re.sub(_THOUSANDS, lambda number: number[0].replace(",", ""), text)
    # A space matters only between two words or two numbers.
    return re.sub(r"(?<=[^\w.]) | (?=[^\w.])|(?<=\d) (?=[^\W\d])|(?<=[^\W\d]) (?=\d)", "", text)


_ECHO = r"(?:it|they|he|she|there|that|this|you|we|I) (?:is|are|was|were|do|does|did|has|have|can)"
_SHORT_REPLY = rf"(?i)(yes),? {_ECHO}|(no),? {_ECHO}(?: not|n't|'t|not)"
_CLOCK = r"(?i)(0?[1-9]|1[0-2])(?::([0-5]\d))? ?([ap])\.?m\.?"
_CODE = r"[={}<>]|\w\(|```"
_MAX_LENGTH = 60
_MOST_LINES = 200


def answer_key(answer: str) -> str:
    """Return a key that is equal for answers that differ only in formatting or spelling.

    A number, a date or a time is respelled only if it is the whole answer, so "Python 3.0" and
    "Three Sisters" stay as they are. An answer of several lines is compared line by line.
    """
    answer = str(answer).strip()
    if "\n" in answer:
        return _lines_key(plain(answer))
    if len(answer) <= _MAX_LENGTH:
        bare = re.sub(r"(?i)\Athe ", "", plain(ascii_digits(normal_forms(answer))))
        if short := re.fullmatch(_SHORT_REPLY, bare):
            return (short[1] or short[2]).lower()
        if respelled := _time(bare) or _date(bare) or _quantity(bare):
            return text_key(respelled)
    answer = re.sub(r"(?<=.)(?:です|입니다)[。.]?\Z", "", answer.replace(" & ", " and "))
    return text_key(re.sub(r"(?<=[^\W\d]{2}); ", ", ", answer))


def _lines_key(answer: str) -> str:
    lines = [line.rstrip().expandtabs() for line in answer.split("\n") if line.strip()]
    indents = [len(line) - len(line.lstrip()) for line in lines]
    levels = {indent: level for level, indent in enumerate(sorted(set(indents)))}
    # In code, case and quotes matter. So many lines are not worth the time to normalise.
    is_code = len(lines) > _MOST_LINES or re.search(_CODE, answer) is not None
    keys = []
    for number, (line, indent) in enumerate(zip(lines, indents, strict=True), 1):
        entry = line if is_code else text_key(re.sub(rf"\A *+(?:[-*•]|{number}[.)]) ", "", line))
        keys.append(f"{levels[indent]} {' '.join(entry.split())}")
    return "\n".join(keys)


def _time(text: str) -> str | None:
    """Write 5 pm as 17:00. A morning keeps its "am", since 5:00 alone may be either."""
    if not (found := re.fullmatch(_CLOCK, text)):
        return None
    hour, minutes, half = int(found[1]), found[2] or "00", found[3].lower()
    return f"{hour + 12}:{minutes}" if half == "p" and hour < 12 else f"{hour}:{minutes}{half}m"


def _date(text: str) -> str | None:
    if ":" in text or not re.search(r"\d{4}", text) or len(re.findall(r"\d++", text)) < 2:
        return None
    text = re.sub(r"(?i)\Aon (?:the )?", "", text)
    whole = (each.value for each in find_dates(text) if (each.start, each.end) == (0, len(text)))
    return next((value.isoformat() for value in whole if value), None)


def _quantity(text: str) -> str | None:
    """Write a number in digits, and its unit by name."""
    if place := RANKS.get(text.lower()):
        return f"{place}{ {1: 'st', 2: 'nd', 3: 'rd'}.get(place, 'th') }"
    if re.fullmatch(r"\d++(?:st|nd|rd|th)", text):
        return text
    text = re.sub(r"\A(AD|A\.D\.) (\d++)\Z", r"\2 AD", re.sub(r"\A\.(?=\d)", "0.", text))
    first = next(iter(numerals(text)), None)
    # Other zeros stay, because 3.10 may be a version and 007 a code.
    digits = re.match(r"([$€£]?)(-?[1-9][\d,]*+(?:\.\d++)?|0(?:\.\d++)?)(?!\d)", text)
    if first and first.start == 0 and (first.spelled or text[: first.end].endswith("illion")):
        if first.value is None:
            return None
        currency, number, end = digits[1] if digits else "", str(first.value), first.end
    elif digits:
        currency, number, end = digits[1], re.sub(r"\.00?\Z", "", digits[2]), digits.end()
    else:
        return None
    unit = text[end:].strip()
    if currency and unit:
        return None
    if not (unit := currency.replace("$", "dollars") or unit):
        return number
    # "1960s" is a decade, and "5G" or "3 M" a name.
    if len(unit) == 1 and unit.isalpha() and (unit.isupper() or text[end] == "s"):
        return None
    for spelling in (unit, unit.lower(), unit.upper()) if len(unit) == 2 else (unit,):
        (names, per), length = unit_at(spelling)
        # A symbol that has no name is left to `text_key`, which knows where case matters.
        if length == len(unit) and (spelling not in names or spelling in unit_names("en")):
            return f"{number} {'+'.join(sorted(names))}/{'+'.join(sorted(per))}"
    return None


_NUMBER = r"(?:(?<![\w)%.-])-)?\d++(?:[ '](?=\d{3}(?!\d))\d++|[.,]\d++)*+"
# \w leaves out combining marks, such as the vowel signs of Indic scripts.
WORD = rf"(?:[^\W\d_{UNSPACED}]++|[\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0970-\u0dff])++"
_TOKEN = rf"{_NUMBER}|{WORD}(?:'t\b|\+\+|#)?|[{UNSPACED}%<>≤≥$€£¥]"


@lru_cache(maxsize=64)  # a vote reads both the wording and the mentions of each reply
def tokens(text: str) -> tuple[str, ...]:
    """List a text's words and numbers, in one spelling each.

    In a script without spaces, each character is a token.
    """
    found = re.findall(_TOKEN, normal_forms(text).casefold())
    return tuple([number_key(token) if token[-1].isdecimal() else token for token in found])


@lru_cache(maxsize=1024)
def number_key(number: str) -> str:
    """Spell a number so that `1,200.50`, `1.200,5` and `١٢٠٠.٥` are equal."""
    number = ascii_digits(number)
    if not number.lstrip("-").startswith("0"):
        number = re.sub(r"[ ',.](?=\d{3}(?!\d))", "", number)
    whole, point, fraction = number.replace(",", ".").partition(".")
    return (whole.lstrip("0") or "0") + (point + fraction.rstrip("0")).rstrip(".")


_ROMAN = {"I": 1, "V": 5, "X": 10}
_HAN_DIGITS = "〇一二三四五六七八九"
_HAN_POWERS = {"十": 10, "百": 100, "千": 1000}
_HAN = f"[{_HAN_DIGITS}零两十百千万]"
# `numerals` skips or misreads these forms. The last is a "one" or a source's number, and no amount.
# The opening check passes quickly over spaces and the inside of words.
_SPECIAL = rf"""(?x) (?! [\ -/] | [a-z](?<=[A-Za-z].) ) (?:
      (?=\d) (?:
          (?P<hour>\b\d\d?) (?::(?P<minute>\d\d))? (?:\ ?(?P<half_day>[apAP])\.?[mM]\b|(?<=:\d\d)\b)
        | (?P<code> \b\d++(?:\.\d++){{2,}} | \b\d\d?/\d\d?/\d++ | (?<=[A-Za-z])\d++(?:\.\d++)*+ ) )
    | (?={_HAN}) (?<!\d) (?<!\d[ 十百千]) (?P<han>{_HAN}{{1,20}})
    | \b (?=[IVX]|(?ai:[aefhnostw][acehilnow])) (?:
          (?:(?P<tens>(?i:twenty|thirty))- | (?<!\d\ )(?i:(?<!\ba\ )(?<!one[ -])))
          (?P<rank>(?ai:{"|".join(RANKS)}))\b
        | (?<=[a-z]\ ) (?P<roman> [IVX]{{2,6}}\b | [VX]\b(?![-.]\w) | I(?=[.,;]|\Z) )
        | (?P<times>(?i:once|twice)) (?=\ (?:an?|per|every|daily|weekly|monthly)\b)
        | (?<!\ba\ )(?<!one[ -]) (?P<half>[Hh]alf)\b (?!\ an?\ (?:dozen|hundred|thousand|\w+illion))
        | (?P<other> (?i:(?:the|this|that|which|no|any|each)\ one\b | one\ of\b
            | according\ to\ (?:document|source|passage)\ \d++) ) ) )"""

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
_UNIT = r"[ -]?(?:degrees? )?(%|° ?[CF]\b|[$€£]|per cent|[a-z]{0,4}watt[ -]hour|[^\W\d_]+)"
_OTHER_UNIT = r" (?:pound|business day)s?|个?(?:工作日|小时|月)|[天日年周元円岁]"
# "Twenty people" needs no unit, since nobody counts so far as a way of writing.
_LARGE = frozenset(range(13, 100))
_BEFORE_A_YEAR = r"(?i)(?:\b(?:in|since|from|by|until|year|of|during)|,) \Z"

_ADDRESS = r"(?:https?://|www\.)[^\s<>()\[\]]++|(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)++"
_NUMBERING = r"(?m)^[ \t>#*_-]*+(?:(?i:step) \d\d?\b|\(?\d\d?[.)](?=[ *]))|\(\d\)|\b[Ss]tep \d\b"
# Headings and labels have capitals whether or not they are names.
_TITLE = r"(?m)^[ \t>-]*+(?:#.*+|[*_ ]*+[^\n:.,]{1,40}:|\*\*[^\n*]++\*\*:?$)|\bAnswer\b"
_DOTTED = r"[A-Z](?<!\w.)\.(?:[A-Z]\.){1,5}"  # as in "U.S."
_GERMAN = r"\b(?:der|das|und|ist|nicht|eine[mnr]?|wird|werden|von|Sie|für|können)\b"


class Figure(NamedTuple):
    """Holds a number of a text, as it is written there."""

    kind: Literal["digits", "words", "clock", "code", "rank"]
    """A code is a version, a date or part of a name. A rank is "third", "IV", "twice" or "half"."""
    text: str
    start: int
    value: Fraction | str
    """The text itself if it has no value, as 1.2.3 has none. A time is in hours from midnight."""

    @property
    def keys(self) -> frozenset[str]:
        """Return the values that it may stand for, as keys. 17:00 and 5 pm share "5h"."""
        if isinstance(self.value, str):
            return frozenset({self.value})
        if self.text.isdecimal():
            return frozenset({number_key(self.text)})
        if self.kind == "clock":
            hour = tokens(self.text)[:1] if self.value.denominator == 1 else ()
            return frozenset({f"{_key(self.value % 12)}h", *hour})
        # The point of "1.200" may separate thousands.
        if "." in self.text and (digits := re.search(r"\d++\.\d{3}\Z", self.text)):
            return frozenset({_key(self.value), number_key(digits[0])})
        return frozenset({_key(self.value)})


class Quantity(NamedTuple):
    """Holds `value` as it was written, and the `size` of its unit within `dimension`."""

    value: Fraction | str
    dimension: str | None = None
    size: Fraction = Fraction(1)

    @property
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


class Detail(NamedTuple):
    kind: Literal["number", "citation", "name"]
    text: str
    keys: frozenset[str]
    """Another text confirms the detail if `mentioned` gives any of these for it."""


@lru_cache(maxsize=64)  # a vote asks for both the details and the mentions of each reply
def figures(text: str) -> tuple[Figure, ...]:
    """Find the numbers of a text that is in normal forms, in order."""
    found: list[Figure] = []

    def take(match: re.Match[str]) -> str:
        if not match["other"]:
            found.append(_special(match))
        return ";" * len(match[0])

    # An underscore joins a number to a name, unless it is emphasis.
    bare = re.sub(r"(?<!\w)_++", lambda run: " " * len(run[0]), text) if "_" in text else text
    for value, start, end, spelled in numerals(re.sub(_SPECIAL, take, bare)):
        written = text[start : end + text.startswith("%", end)]
        kind: Literal["digits", "words"] = "words" if spelled else "digits"
        found.append(Figure(kind, written, start, written if value is None else value))
    return tuple(sorted(found, key=attrgetter("start")))


def _special(match: re.Match[str]) -> Figure:
    written, start = match[0], match.start()
    if match["hour"]:
        hour = int(match["hour"])
        if match["half_day"]:
            hour = hour % 12 + 12 * (match["half_day"] in "pP")
        return Figure("clock", written, start, hour + Fraction(int(match["minute"] or 0), 60))
    if match["code"]:
        is_number = re.fullmatch(r"\d{1,9}(\.\d)?", written)
        return Figure("code", written, start, Fraction(written) if is_number else written)
    if match["han"]:
        return Figure("words", written, start, Fraction(_han_value(written)))
    if match["rank"]:
        tens = {"twenty": 20, "thirty": 30}.get((match["tens"] or "").lower(), 0)
        value = Fraction(tens + RANKS[match["rank"].lower()])
    elif match["roman"]:
        digits = [_ROMAN[letter] for letter in written]
        pairs = zip(digits, [*digits[1:], 0], strict=True)
        value = Fraction(sum(-digit if digit < after else digit for digit, after in pairs))
    else:
        value = Fraction(1, 2) if match["half"] else Fraction(1 + (written.lower() != "once"))
    return Figure("rank", written, start, value)


def _han_value(numeral: str) -> int:
    """Read a Chinese or Japanese numeral: 三十 is 30, and 二〇二四 is 2024."""
    total = group = digits = 0
    for sign in numeral.replace("零", "〇").replace("两", "二"):
        if sign == "万":
            total, group, digits = ((total + group + digits) or 1) * 10_000, 0, 0
        elif sign in _HAN_POWERS:
            group, digits = group + (digits or 1) * _HAN_POWERS[sign], 0
        else:
            digits = 10 * digits + _HAN_DIGITS.index(sign)
    return total + group + digits


def _key(value: Fraction) -> str:
    return str(value.numerator) if value.denominator == 1 else f"{float(value):.15g}"


def _is_fact(text: str, figure: Figure) -> bool:
    """Check that a number is more than a way of writing, as "first" and "two things" are."""
    if figure.kind != "words":
        return figure.kind != "rank"
    after = text[figure.start + len(figure.text) :][:30]
    has_unit = _measure(text, figure).dimension or re.match(_OTHER_UNIT, after)
    return bool(has_unit) and figure.text != "一"  # 一 is also "a"


def quantities(text: str) -> list[Quantity]:
    """Return the numbers of a plain sentence with their units, in order."""
    return [
        _measure(text, figure)
        for figure in figures(text)
        if figure.kind != "words" or figure.text.isascii() or _is_fact(text, figure)
    ]


def _measure(text: str, figure: Figure) -> Quantity:
    """Add the unit that `text` gives to one of its figures."""
    kind, written, start, value = figure
    if kind not in ("digits", "words") or isinstance(value, str):
        return Quantity(value, "clock" if kind == "clock" else None)
    # An "m" after the digits is part of the numeral, and the "s" of "1920s" is no unit.
    if sign := re.search(r"[$€£%]|(?<=\d)m\Z", written):
        return Quantity(value, *_SIZES[sign[0]])
    after = re.compile(_UNIT).match(text, start + len(written))
    name = re.sub("[ -]", "", after[1]) if after and after[0] != "s" else ""
    lower = name.lower()
    if unit := _SIZES.get(name) or _SIZES.get(lower) or _SIZES.get(lower.removesuffix("s")):
        return Quantity(value, *unit)
    before = text[max(0, start - 8) : start]
    is_year = re.fullmatch(r"1\d{3}|20\d\d", written) and re.search(_BEFORE_A_YEAR, before)
    return Quantity(value, "year" if is_year else None)


def details(text: str) -> list[Detail]:
    """List a text's distinct details. The numbering of a list or of steps is not one."""
    rest, references = _split_references(text)
    numbers = (
        Detail("number", each.text, each.keys)
        for each in figures(rest)
        if _is_fact(rest, each) or (each.kind == "words" and each.value in _LARGE)
    )
    distinct: dict[frozenset[str], Detail] = {}
    for detail in (*numbers, *references, *_names(rest)):
        distinct.setdefault(detail.keys, detail)
    return list(distinct.values())


def mentioned(text: str) -> set[str]:
    """Return the keys of all that a text mentions, in any case, ending or spelling."""
    rest, references = _split_references(text)
    keys = set(tokens(rest)).union(*(tokens(r.text) for r in references if r.text[0] != "["))
    keys.update(*map(_stems, keys))
    keys.update(_initials(run) for run in _capitalised(rest) if len(run) > 1)
    keys.update(a.replace(".", "").lower() for a in re.findall(_DOTTED, rest))
    # The tokens already hold each plain number.
    keys.update(*(each.keys for each in figures(rest) if not each.text.strip("$%").isdecimal()))
    return keys.union(*(reference.keys for reference in references))


@lru_cache(maxsize=64)
def _split_references(text: str) -> tuple[str, tuple[Detail, ...]]:
    """Return a text without its numbering, citations and addresses, and then those last two."""
    text = re.sub(_NUMBERING, "", normal_forms(text))
    addresses = []
    if "@" in text or "://" in text or "www." in text:
        for address in (each.rstrip(".,;:!?*_\"'/") for each in re.findall(_ADDRESS, text)):
            key = re.sub(r"\A(?:https?://)?(?:www\.)?", "", address.lower())
            addresses.append(Detail("citation", address, frozenset({key})))
        text = re.sub(_ADDRESS, "link", text)
    rest, cited = split_citations(text)
    citations = [Detail("citation", f"[{n}]", frozenset({f"[{n}]"})) for n in cited]
    return rest, (*citations, *addresses)


def _names(text: str) -> Iterator[Detail]:
    if not (runs := list(_capitalised(re.sub(_TITLE, "\n", text), openers=False))):
        return
    # German gives every noun a capital, so one capitalised word is no sign of a name.
    least = 2 if len(set(re.findall(_GERMAN, text))) > 1 else 1
    for run in runs:
        whole = {_initials(run)} if len(run) > 1 else set()
        for word in run:
            if len(word) > 1 and (len(run) >= least or not word.istitle()):
                yield Detail("name", word, _stems(word.casefold()) | whole)


def _capitalised(text: str, *, openers: bool = True) -> Iterator[list[str]]:
    """Yield each run of capitalised words, with or without a sentence's first word."""
    run: list[str] = []
    end = 0
    # Lower-case words in a row are passed over in one step.
    for match in re.finditer(rf"(?:[a-z]++ (?=[a-z]))*+{WORD}", text):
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


@lru_cache(maxsize=4096)
def _stems(word: str) -> frozenset[str]:
    """Drop up to two letters of an ending, so that "Europe" meets "European"."""
    if word[-1].isdecimal():
        return frozenset({word})
    shorter = (stem for stem in (word[:-1], word[:-2]) if len(stem) > 4)
    return frozenset({word, word.removesuffix("s") or word, *shorter})
