"""Find the numbers in a sentence, in digits, words or LaTeX, and parse them as exact fractions."""

from __future__ import annotations

import re
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from votive.parsing.markup import normal_forms, without_citation, without_html, without_wrappers


class Numeral(NamedTuple):
    value: Fraction | None
    """None for what looks like a number and is not one: 1.2.3, 5/0, 1e9999."""
    start: int
    end: int
    spelled: bool


_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
RANKS = {word: rank for rank, word in enumerate(_ORDINALS.split(), 1)}
_WORDS = {word: n for n, word in enumerate(_SMALL.split())} | {
    word: 10 * n for n, word in enumerate(_TENS.split(), 2)
}
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6}
SCALES |= {"crore": 10**7, "billion": 10**9, "trillion": 10**12, "quadrillion": 10**15}
_SUFFIXES = {"k": 10**3, "b": 10**9, "bn": 10**9, "t": 10**12, "tn": 10**12}
_SUFFIXES |= dict.fromkeys(("m", "mm", "mn", "mil"), 10**6)
_SUFFIXES |= {"千": 10**3, "万": 10**4, "亿": 10**8, "億": 10**8}
_PARTS = {"half": 2, "halve": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6}
_PARTS |= {"seventh": 7, "eighth": 8, "ninth": 9, "tenth": 10, "hundredth": 100}

_WORD, _SCALE, _PART = (f"(?:{'|'.join(names)})" for names in (_WORDS, SCALES, _PARTS))
_DIGITS = r"(?:\d{1,3}(?:[ '_]\d{3}(?!\d))++(?:[.,]\d++)?|\d++(?:[.,]\d++)*+|\.\d++)"
# Checking the first three letters spares most words the long lists.
_OPENINGS = (*_WORDS, "minus", "negative", "half", "usd", "eur", "gbp")
_STARTS = "".join(f"[{''.join(sorted({word[at] for word in _OPENINGS}))}]" for at in range(3))
_NUMERAL = rf"""(?x) (?<![A-Za-z\d_^.]) (?=[-$€£¥₹.\d]|(?ai:{_STARTS}|an?\ )|Rs)
    (?P<sign> (?<![)%]) - | (?i:minus|negative)\  )?
    (?P<currency> (?:[$€£¥₹]|USD|EUR|GBP|Rs\.?)\ ? )? (?P<late_sign> - )?
    (?: (?: (?P<whole>\d++) \ (?:and\ )? (?=\d++/\d) )? (?P<digits>{_DIGITS})
        (?: \ ?/\ ? (?P<below>-?{_DIGITS})
          | [eE] (?P<e>[-+]?\d++)
          | \ ?[x×*·]\ ?10\^ \(? (?P<ten>[-+]?\d++) \)?
          | \^ \(? (?P<power>[-+]?\d++(?![.^/]\d)) \)? )?
        (?P<suffix> (?(currency) (?:\ ?(?:[KMB]|[bBmt]n|MM|mil)|[kmbT]) | (?:[kKMmB]|\ ?[bm]n) )\b
          | [千万亿億] )?
      | (?P<words> (?ai: (?:{_WORD}|an?(?=\ (?:{_SCALE}|{_PART})\b)|half(?=\ an?\ {_SCALE})
                |\Ahalf(?=\W*+\Z))\b
            (?:[ -](?:{_WORD}|{_SCALE}|point(?=\ {_WORD}))\b
              | (?:(?<=hundred)|(?<=thousand)|(?<=illion)),?(?:\ and)?\ {_WORD}\b){{0,30}}+
            (?:[ -]{_PART}s?\b)? ) ) )
    (?P<half> \ and\ a\ half\b )? (?P<scales> (?ai:[ -](?:a\ )?{_SCALE}s?\b){{0,3}} )"""
_MAX_DIGITS = 300
_MAX_BITS = (10**_MAX_DIGITS).bit_length()


_LATEX = (
    (r"<<[^<>=]{0,80}=[^<>]{0,40}>>", ""),  # a calculator's working
    (r"(?<!\w)_++|_++(?!\w)|<<|>>", ""),
    (r"\A(?:\+|(-)) ?(?=\$?\d)", r"\1"),
    (r"(?<=[\[(])(-?\d++),(?=-?\d\d?[\])])", r"\1, "),  # a pair, not a decimal comma
    (r"\\mu\b ?", "µ"),
    (r"\{([,.])\}", r"\1"),
    (r"\\!|\\left|\\right|\\displaystyle|\\[()\[\]]|`", ""),
    (r"\\[,;: ]|\\q?quad|~(?=\D)", " "),
    (r"\^ ?\{? ?\\circ ?\}?|\\degree", "°"),
    (r"(?<!\\)\$(?=\d)([^$]{1,200}+)(?<=[^\s\\])\$(?!\d)", r"\1"),  # maths, not dollars
    (r"\\([$%])", r"\1"),
    (r"\\times|\\cdot", "×"),
    (r"\\approx", "≈"),
    (r"(?<=\d)(?=\\[dtc]?frac)", " "),  # a mixed number
    (r"\\[dtc]?frac ?(?:\{ ?(-?[\d.,]+) ?\}|(\d)) ?(?:\{ ?(-?[\d.,]+) ?\}|(\d))", r"\1\2/\3\4"),
    (r"\^\{ ?([-+]?\d+) ?\}", r"^\1"),
    (r"\$(?! ?-?\.?\d)|(?<=[\d=])\$", ""),
    (r"[ \t]+", " "),
)


def without_latex(text: str) -> str:
    """Rewrite the LaTeX numbers in `text` in plain characters."""
    text = without_citation(without_html(without_wrappers(normal_forms(text))))
    for pattern, replacement in _LATEX:
        text = re.sub(pattern, replacement, text)
    return text


def numerals(text: str) -> list[Numeral]:
    """Find the numbers in plain `text`, skipping digits in a name (H2O) or a unit (m^2)."""
    has_power = "^" in text
    return [
        Numeral(_value(match), *match.span(), match["words"] is not None)
        for match in re.finditer(_NUMERAL, text)
        if not (has_power and text.endswith(("^-", "^("), 0, match.start()))
    ]


def _value(match: re.Match[str]) -> Fraction | None:
    if len(match[0]) > _MAX_DIGITS:
        return None
    if (digits := match[0].lstrip("$")).isdecimal():  # the usual case
        return parse_decimal(digits)
    try:
        value = _parse_words(match["words"].lower()) if match["words"] else _parse_digits(match)
    except (ValueError, ZeroDivisionError):
        return None
    if match["half"]:
        value += Fraction(1, 2)
    for scale in re.findall(_SCALE, match["scales"].lower()) if match["scales"] else ():
        value *= SCALES[scale]
    if match["suffix"]:
        if (multiple := _suffix_multiplier(match)) is None:
            return None
        value *= multiple
    if abs(value.numerator.bit_length() - value.denominator.bit_length()) > _MAX_BITS:
        return None
    return -value if match["sign"] or match["late_sign"] else value


def _suffix_multiplier(match: re.Match[str]) -> int | None:
    """Return the multiplier for a suffix such as "k", or None if it could also be a unit."""
    suffix, following = match["suffix"].strip(), match.string[match.end() : match.end() + 20]
    counted = suffix.isupper() and re.match(r" (?:[a-z]{2,}s|people)\b", following)
    if match["currency"] or counted or suffix not in ("m", "K", "M", "B"):
        return _SUFFIXES[suffix.lower()]
    # 5m is metres, 300K kelvin and 2M HCl molar, but 2M alone may be millions.
    return 1 if suffix in "mK" or re.match(r" (?:[A-Z]|solution)", following) else None


def _parse_digits(match: re.Match[str]) -> Fraction:
    value = parse_decimal(match["digits"])
    if match["below"]:
        return int(match["whole"] or 0) + value / parse_decimal(match["below"])
    if not (written := match["e"] or match["ten"] or match["power"]):
        return value
    exponent = int(written)
    if abs(exponent) > _MAX_DIGITS:
        raise ValueError(exponent)
    return value**exponent if match["power"] else value * Fraction(10) ** exponent


@lru_cache(maxsize=1024)  # replies repeat their numbers, and a Fraction is slow to build
def parse_decimal(digits: str) -> Fraction:
    """Parse digits with separators.

    A comma separates thousands where it can (1,234 and 1,23,456); otherwise it is a decimal point.
    """
    if digits.isdecimal():
        return Fraction(int(digits))
    digits = re.sub(r"[ '_]", "", digits)
    if re.fullmatch(r"-?(?!0)\d{1,3}(?:(?:,\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d+)?", digits):
        return Fraction(digits.replace(",", ""))
    if re.fullmatch(r"-?\d{1,3}(?:(?:\.\d{3})+,\d+|(?:\.\d{3}){2,})", digits):
        digits = digits.replace(".", "")
    return Fraction(digits.replace(",", "."))


def _parse_words(words: str) -> Fraction:
    words, _, decimals = words.partition(" point ")
    total, group = Fraction(0), Fraction(0)
    for word in re.findall(r"\w+", words):
        if word in _WORDS:
            # "twenty one" adds up; "one two" and "nineteen eighty" do not.
            if group % (10 if _WORDS[word] < 10 else 100) or 10 <= group % 100 < 20:
                raise ValueError(words)
            group += _WORDS[word]
        elif word in ("a", "an") or word == words == "half":
            group = Fraction(1, 2 if word == "half" else 1)
        elif word in ("hundred", "dozen"):
            group *= SCALES[word]
        elif word in SCALES:
            total, group = total + group * SCALES[word], Fraction(0)
        elif word != "and":
            group /= _PARTS[word.removesuffix("s")]
    total += group
    for place, word in enumerate(re.findall(r"\w+", decimals), 1):
        if word in SCALES:
            total *= SCALES[word]
        elif _WORDS.get(word, 10) < 10:
            total += Fraction(_WORDS[word], 10**place)
        else:
            raise ValueError(decimals)
    return total
