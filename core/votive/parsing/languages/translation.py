"""Replace the small words of another language by English ones, so that one analysis serves all.

Word order differs between languages. So a word that negates, bounds or weakens a value is not
translated but replaced by a flag, and a reader gives up on any clause that holds one.
"""

from __future__ import annotations

import re
from functools import lru_cache

from votive.parsing.languages import UNSPACED, any_of, pattern, words

NEGATED = "NEGATED"
"""Stands for a negation, or for a word such as "partly"."""
ALTERED = "ALTERED"
"""Stands for a word that makes a number a bound or a part of a calculation."""

_ENGLISH = {
    "bound": ALTERED,
    "arithmetic": ALTERED,
    "negation": NEGATED,
    "partly": NEGATED,
    "maybe": ", maybe",
    "because": "because",
    "or": "or",
    "and": "and",
    "is": "is",
    "about": "",
    "option": "",
}
# These single letters show no language by themselves, but between two values they are conjunctions.
_LETTER_JOINT = r"(?<=[A-Z\d)]) (?:(?P<or>[ou])|[yei]) (?=\(?(?:[A-Z]\b|\d))"


def translated(text: str, languages: tuple[str, ...]) -> str:
    """Return `text` with the tabled words of `languages` replaced."""
    text = re.sub(_LETTER_JOINT, lambda joint: " or " if joint["or"] else " and ", text)
    if not languages:
        return text
    text = re.sub(rf"(?<=[{UNSPACED}]),|,(?=[{UNSPACED}])|、", ", ", text)
    text = re.sub(rf"(?<=[{UNSPACED}])(?=[A-Za-z])|(?<=[A-Za-z])(?=[{UNSPACED}])", " ", text)
    english, phrases = _phrases(languages)

    def replace(found: re.Match[str]) -> str:
        is_letter = len(found[0]) == 1 and found[0].isascii() and found[0].isupper()
        return found[0] if is_letter else f" {english[(found.lastindex or 1) - 1]} "

    text = re.sub(r" +(?= |,)", "", phrases.sub(replace, text))
    return re.sub(rf"(?<= is ){pattern('yes', languages)}", "correct", text)


@lru_cache(maxsize=64)
def _phrases(languages: tuple[str, ...]) -> tuple[list[str], re.Pattern[str]]:
    """Return the replacements, and a pattern whose nth group matches the words for the nth."""
    # Longer phrases go first, so that "de" does not hide "de plus".
    classes = [
        (english, [phrase for phrase in words(field, languages) if (len(phrase) > 3) == long])
        for long in (True, False)
        for field, english in _ENGLISH.items()
    ]
    groups = "|".join(f"({any_of(listed)})" for _, listed in classes)
    return [english for english, _ in classes], re.compile(groups)
