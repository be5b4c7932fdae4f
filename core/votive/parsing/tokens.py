"""Split text in any script into words and numbers, to compare what two texts say."""

from __future__ import annotations

import re
import unicodedata

from votive.parsing.languages import UNSPACED
from votive.parsing.markup import normal_forms

NUMBER = r"(?:(?<![\w)%.-])-)?\d++(?:[ '](?=\d{3}(?!\d))\d++|[.,]\d++)*+"
# \w leaves out combining marks, such as the vowel signs of Indic scripts.
WORD = rf"(?:[^\W\d_{UNSPACED}]++|[\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0970-\u0dff])++"
_TOKEN = rf"{NUMBER}|{WORD}(?:'t\b|\+\+|#)?|[{UNSPACED}%<>≤≥$€£¥]"


def tokens(text: str) -> list[str]:
    """List a text's words and numbers, in one spelling each.

    In a script without spaces, each character is a token.
    """
    found = re.findall(_TOKEN, normal_forms(text).casefold())
    return [number_key(token) if token[-1].isdecimal() else token for token in found]


def number_key(number: str) -> str:
    """Spell a number so that `1,200.50`, `1.200,5` and `١٢٠٠.٥` are equal."""
    if number.isascii() and number.isdecimal():
        return number.lstrip("0") or "0"
    if not number.isascii():
        number = "".join(str(unicodedata.decimal(sign, sign)) for sign in number)
    if not number.lstrip("-").startswith("0"):
        number = re.sub(r"[ ',.](?=\d{3}(?!\d))", "", number)
    whole, point, fraction = number.replace(",", ".").partition(".")
    return (whole.lstrip("0") or "0") + (point + fraction.rstrip("0")).rstrip(".")
