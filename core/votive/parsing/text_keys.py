"""Normalise short texts, so that differences in formatting compare as equal."""

from __future__ import annotations

import re

from votive.parsing.markup import ascii_digits, normal_forms, plain

# Before these, "A" is a name and not an article.
_ARTICLE = r"\A(?:the|an|a(?! (?:major|minor|flat|sharp|positive|negative|plus|minus|and|or)\b)) "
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
    text = re.sub(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})++(?!,?\d)", _without_commas, text)
    # A space matters only between two words or two numbers.
    return re.sub(r"(?<=[^\w.]) | (?=[^\w.])|(?<=\d) (?=[^\W\d])|(?<=[^\W\d]) (?=\d)", "", text)


def _without_commas(number: re.Match[str]) -> str:
    return number[0].replace(",", "")
