"""Guess which tabled languages a short text is in, from the words that their tables list.

The guess only selects the tables to apply. It spares English replies the cost of the others, and
keeps "of" from being read as the Dutch for "or".
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from functools import cache, lru_cache

from votive.parsing.languages import LETTER, phrases, tables, words

_SCRIPTS = {
    r"[\u3040-\u30ff]": ("ja",),
    r"[\u3400-\u9fff]": ("zh", "ja"),
    r"[\uac00-\ud7af]": ("ko",),
    r"[\u0900-\u097f]": ("hi",),
    r"[\u0980-\u09ff]": ("bn",),
}
_WORD = rf"{LETTER}++\$?"
# The instruction asks for this label in every language, so it is no sign of English.
_LABELS = frozenset({"answer", "final"})
_STEM_LENGTHS = range(4, 12)


def languages_of(text: str, context: str = "") -> tuple[str, ...]:
    """Return the likeliest languages of `text`, or nothing if it is English or unknown.

    `context` is the text around it, which settles doubtful cases.
    """
    own, around = _scores(_ends(text)), _scores(_ends(context))
    scores = own + around if text.isascii() else own + Counter(dict.fromkeys(around, 0.5))
    best = max((score for code, score in scores.items() if code != "en"), default=0)
    # A few foreign words count even after reasoning in English.
    if scores["en"] > best and (own["en"] or len(own) == 0 or len(text) > 60):
        return ()
    return tuple(code for code, score in scores.items() if score == best and code != "en")


def possible_languages(text: str) -> tuple[str, ...]:
    """Return every language other than English of which `text` has a word near either end."""
    return tuple(sorted(code for code in _scores(_ends(text)) if code != "en"))


def is_english(text: str) -> bool:
    """Check if `text` has several English words, and more than of any other language."""
    scores = _scores(_ends(text))
    return scores["en"] >= 2 and scores["en"] == max(scores.values())


def _ends(text: str) -> str:
    return text if len(text) <= 900 else f"{text[:300]} {text[-600:]}"


@lru_cache(maxsize=64)
def _scores(text: str) -> Counter[str]:
    scores: Counter[str] = Counter()
    if not text.isascii():
        for script, codes in _SCRIPTS.items():
            if re.search(script, text):
                scores.update(dict.fromkeys(codes, 2))
    # One or two capitals are an option's letter, a variable or an abbreviation.
    found = {
        word.lower()
        for word in re.findall(_WORD, text)
        if len(word) > 2 or not word.isupper() or word == "R$"
    }
    for word in found - _LABELS:
        scores.update(_languages_with(word))
    return scores


@lru_cache(maxsize=4096)
def _languages_with(word: str) -> tuple[str, ...]:
    vocabulary = _vocabulary()
    if len(word) == 1 and word.isascii():
        return ()
    if word in words("homographs"):
        return ("en",) if word in ("of", "in", "to", "is", "by", "at") else ()
    forms = (word, *(f"{word[:length]}*" for length in _STEM_LENGTHS if length <= len(word)))
    codes = {code for form in forms for code in vocabulary.get(form, ())}
    return ("en",) if "en" in codes else tuple(sorted(codes))


@cache
def _vocabulary() -> Mapping[str, set[str]]:
    """Map each word of the tables, or its stem and `*`, to the languages that list it."""
    vocabulary: dict[str, set[str]] = {}
    for code, table in tables().items():
        for field, listed in table.items():
            if isinstance(listed, str) and field != "homographs":
                for word in re.findall(rf"{_WORD}\*?", " ".join(phrases(listed)).lower()):
                    for form in (word, word.rstrip("*")):
                        vocabulary.setdefault(form, set()).add(code)
    return vocabulary
