"""Read the citations of a text, and find the passages that they point at."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

_SOURCES = (
    "source document doc passage context reference ref cite citation quelle fuente 来源 文档 出典"
)
_WORD = rf"(?i:{'|'.join(_SOURCES.split())})s?"
_SIGNS = ("[", "【", *_SOURCES.split())
_NUMBER = rf"(?:{_WORD}[ :#_]{{0,2}})?\d{{1,3}}"
_NUMBERS = rf"{_NUMBER}(?: ?(?:[,;，、&–-]|and) ?{_NUMBER}){{0,20}}"
CITATION = (
    rf"\[\^?{_NUMBERS}\](?:\([^()\s]{{1,300}}\))?|【{_NUMBERS}(?:†[^【】]{{0,80}})?】"
    rf"|\((?:see )?(?={_WORD}){_NUMBERS}\)"
)
"""Matches `[1]`, `[1, 3]`, `[^2]`, `[Source 2]`, `(Document 2)` and `【2】`."""

_IN_WORDS = (
    rf"(?i:according to|as (?:stated|noted|mentioned) in|per) (?={_WORD}|\[)\[?{_NUMBERS}\]?,? ?"
    rf"|\A(?={_WORD}){_NUMBERS} (?:says|states|notes|mentions)(?: that)? "
)
_MENTION = rf"{CITATION}|\b(?={_WORD}){_NUMBERS}\b(?![.,]\d)"
# Brackets in code are an index.
_CODE_OR_CITATION = rf"(?P<code>`[^`\n]*+`)|{_IN_WORDS}|[ \t]?(?:{CITATION})"
_LABEL = rf"\s*(?:\[(?:{_WORD} ?)?(\d{{1,3}})\]|{_WORD} ?#?(\d{{1,3}})[ \t]*[:\n])"


def cited_numbers(text: str) -> tuple[int, ...]:
    """Return the numbers that `text` cites, with ranges written out."""
    return _listed(match[0] for match in re.finditer(_CODE_OR_CITATION, text) if not match["code"])


def split_citations(text: str) -> tuple[str, tuple[int, ...]]:
    """Return `text` without its citations, a bare "passage 2" included, and their numbers."""
    # A substring search rules out most texts, and is far quicker than the pattern.
    folded = text.casefold()
    if not any(map(folded.__contains__, _SIGNS)):
        return text, ()
    parts = re.split(f"({_MENTION})", text)
    return " ".join(parts[::2]), _listed(parts[1::2])


def _listed(citations: Iterable[str]) -> tuple[int, ...]:
    numbers: list[int] = []
    for citation in dict.fromkeys(citations):
        listed = re.split(r"†|\]\(", citation)[0]
        for first, last in re.findall(r"(\d+)(?: ?[–-] ?(\d+))?", listed):
            numbers += range(int(first), max(int(first), int(last or 0)) + 1)
    return tuple(dict.fromkeys(numbers))


def without_citations(text: str) -> str:
    return re.sub(_CODE_OR_CITATION, lambda match: match["code"] or "", text)


def numbered(passages: Sequence[str]) -> dict[int, int]:
    """Map each number that a reply may cite to the index of its passage.

    Passages that open with their own labels, such as "Source 3:", go by those. Others count from 1.
    """
    labels = {
        int(label[1] or label[2]): index
        for index, passage in enumerate(passages)
        if (label := re.match(_LABEL, passage))
    }
    if len(labels) == sum(bool(passage.strip()) for passage in passages):
        return labels
    return {index + 1: index for index in range(len(passages))}
