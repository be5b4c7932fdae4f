"""Normalise a short text, a whole answer or each word, so that spellings compare as equal."""

from __future__ import annotations

import re
from functools import lru_cache

from votive.parsing.dates import find_dates
from votive.parsing.languages import UNSPACED
from votive.parsing.markup import ascii_digits, normal_forms, plain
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
