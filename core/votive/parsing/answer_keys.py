"""Give equal keys to the spellings of a whole text answer: a number, a date, a time or a list.

Only an answer that is nothing else is respelled, so "Python 3.0" and "Three Sisters" stay as they
are. An answer of several lines is compared line by line.
"""

from __future__ import annotations

import re

from votive.parsing.dates import find_dates
from votive.parsing.languages.cldr import unit_names
from votive.parsing.markup import ascii_digits, normal_forms, plain
from votive.parsing.numerals import numerals
from votive.parsing.text_keys import text_key
from votive.parsing.units import unit_at

_ORDINALS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
_ECHO = r"(?:it|they|he|she|there|that|this|you|we|I) (?:is|are|was|were|do|does|did|has|have|can)"
_SHORT_REPLY = rf"(?i)(yes),? {_ECHO}|(no),? {_ECHO}(?: not|n't|'t|not)"
_CLOCK = r"(?i)(0?[1-9]|1[0-2])(?::([0-5]\d))? ?([ap])\.?m\.?"
_CODE = r"[={}<>]|\w\(|```"
_MAX_LENGTH = 60
_MOST_LINES = 200


def answer_key(answer: str) -> str:
    """Return a key that is equal for answers that differ only in formatting or spelling."""
    answer = str(answer).strip()
    if "\n" in answer:
        return _lines_key(plain(answer))
    if len(answer) <= _MAX_LENGTH:
        bare = re.sub(r"(?i)\Athe ", "", plain(ascii_digits(normal_forms(answer))))
        if respelled := _yes_or_no(bare) or _time(bare) or _date(bare) or _quantity(bare):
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


def _yes_or_no(text: str) -> str | None:
    found = re.fullmatch(_SHORT_REPLY, text)
    return found and (found[1] or found[2])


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
    if text.lower() in (ordinals := _ORDINALS.split()):
        place = ordinals.index(text.lower()) + 1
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
