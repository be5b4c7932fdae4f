"""Check for words beside a number that no table explains, and that could bound or negate it."""

from __future__ import annotations

import re

from votive.parsing.languages import LETTER, pattern
from votive.parsing.languages.detection import is_english
from votive.parsing.stated_numbers import Stated, follows_verb
from votive.parsing.units import unit_at

_UNTABLED_SCRIPT = r"[\u0370-\u03ff\u0530-\u05ff\u0a00-\u0eff\u1000-\u139f\u1780-\u17ff]{3}"
_ENGLISH_ENDING = r"\b[a-z]{2,}(?:[^isu\W]s|ed|ing|ly|tion|ment)\b"


def has_unknown_words(stated: Stated, languages: tuple[str, ...], reply: str) -> bool:
    """Check a number's sentence. `languages` are the tabled ones that it was found to be in."""
    around = f"{stated.before[-200:]} {stated.after[:200]}"
    if re.search(_UNTABLED_SCRIPT, around):
        return True
    if languages or not (_has_lead(stated) or _has_tail(stated.after)):
        return False
    known = "|".join(pattern(field, ("en",)) for field in ("about", "common", "is", "because"))
    return not (re.search(f"{known}|{_ENGLISH_ENDING}", around) or is_english(reply))


def _has_lead(stated: Stated) -> bool:
    """Check for a word right before the number, such as the Swedish "minst" (at least)."""
    before, is_a_year = stated.before, re.fullmatch(r"(?:1[5-9]|20)\d\d", stated.written)
    word = re.search(rf"{LETTER}+\Z", before.rstrip(" *")[-40:])
    if word is None or follows_verb(before):
        return False
    # A capital shows a name, a month or a currency, unless it only opens the sentence.
    opens = word[0].istitle() and len(word[0]) > 2 and len(before.split()) == 1 and not is_a_year
    return opens or word[0].islower() or not before.isascii()


def _has_tail(after: str) -> bool:
    """Check for more words after the number than a noun, such as "eller mer" (or more)."""
    tail = re.match(rf"(?: {LETTER}++){{2,}}", after)
    return bool(tail and len(tail[0]) > 6 and tail[0].islower() and unit_at(tail[0][1:])[1] < 2)
