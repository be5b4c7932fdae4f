"""Split evidence into windows that fit a judge, and find the sentences that concern a claim."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from votive.answers.semantic.wording import stems
from votive.parsing.languages import UNSPACED
from votive.parsing.sentences import Span, sentence_spans

_LONGEST_SENTENCE = 500
# A single line break before a lower-case letter is a wrapped line, as in text from a PDF.
_BLOCK = re.compile(r"(?:[^\n]|\n(?=[a-z]))++")
REFERS_BACK = re.compile(r"\W*(?:Its?|They|Their|This|These|He|His|She|Her)\b")


def terms(text: str) -> frozenset[str]:
    """Return the content words of `text`, or its pairs of characters where words are not spaced."""
    runs = re.findall(f"[{UNSPACED}]+", text)
    pairs = (run[at : at + 2] for run in runs for at in range(max(1, len(run) - 1)))
    # Without accents and vowel signs, "Zürich" matches "Zurich".
    letters = re.sub(f"[{UNSPACED}]+", " ", text)
    if not letters.isascii():
        parts = (part for letter in letters for part in unicodedata.normalize("NFKD", letter))
        letters = "".join(x for x in parts if not unicodedata.category(x).startswith("M"))
    return frozenset((*pairs, *(stem[:6] for stem in stems(letters))))


def word_pairs(text: str) -> frozenset[tuple[str, str]]:
    return frozenset(pairwise(re.findall(r"\w+", text.lower())))


def table_row(header: str, row: str) -> str:
    """Put each cell of a markdown row after the name of its column."""
    names, cells = ([cell.strip() for cell in x.strip(" |").split("|")] for x in (header, row))
    return ", ".join(map(": ".join, zip(names, cells, strict=False))) + "."


class Sentence(NamedTuple):
    quote: str
    """Exactly as it stands in its passage."""
    premise: str
    """With what it needs to stand alone: its table's header, or what its "It" refers to."""
    terms: frozenset[str]


class Passage:
    """A text that claims are checked against."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def spans(self) -> list[Span]:
        """The sentences. One that is very long is split into overlapping pieces."""
        return [
            piece
            for block in _BLOCK.finditer(self.text)
            for span in sentence_spans(self.text, *block.span())
            for piece in self._pieces(*span)
        ]

    @cached_property
    def sentences(self) -> list[Sentence]:
        found, header, before = [], "", ""
        for start, end in self.spans:
            quote = premise = self.text[start:end]
            if header and "|" in quote:
                premise = table_row(header, quote)
            elif REFERS_BACK.match(quote):
                premise = f"{before} {quote}".lstrip()
            header, before = (header or quote) if "|" in quote else "", quote
            found.append(Sentence(quote, premise, terms(premise)))
        return found

    @cached_property
    def terms(self) -> frozenset[str]:
        return frozenset().union(*(sentence.terms for sentence in self.sentences))

    def windows(self, size: int) -> Iterator[str]:
        """Cover the text with pieces of at most `size` characters, which overlap by an eighth."""
        start = 0
        while len(self.text) - start > size:
            starts = [first for first, _ in self.spans if start < first <= start + size]
            end = max(starts, default=start + size)
            yield self.text[start:end]
            start = min((first for first in starts if first >= end - size // 8), default=end)
        if self.text.strip():
            yield self.text[start:]

    def quote(self, wanted: frozenset[str]) -> str:
        """Return the sentence that is closest to a claim."""
        return max(
            (s.quote for s in self.sentences), key=lambda s: len(wanted & terms(s)), default=""
        )

    def _pieces(self, start: int, end: int) -> Iterator[Span]:
        while end - start > _LONGEST_SENTENCE:
            limit = start + _LONGEST_SENTENCE
            cut = max(self.text.rfind(" ", limit - 50, limit), 0) or limit
            yield start, cut
            start = self.text.find(" ", cut - 120, cut - 60) + 1 or cut - 100
        yield start, end


class Excerpt(NamedTuple):
    text: str
    sources: tuple[int, ...]
    """The passages that gave at least two of the wanted words, or the closest sentence."""
    closest: str


def excerpt(
    passages: Sequence[Passage], wanted: frozenset[str], most: int, size: int, repeats: bool = True
) -> Excerpt:
    """Join up to `most` sentences that together cover most of `wanted`, in `size` characters.

    Without `repeats`, each of them must add a word that the others lack.
    """
    waiting = {
        (at, place): sentence
        for at, passage in enumerate(passages)
        for place, sentence in enumerate(passage.sentences)
        if wanted & sentence.terms and not sentence.quote.endswith("?")
    }
    chosen: dict[tuple[int, int], Sentence] = {}
    left, sources = set(wanted), set()
    while waiting and len(chosen) < most:
        best = max(
            waiting, key=lambda k: (len(left & waiting[k].terms), len(wanted & waiting[k].terms))
        )
        sentence = waiting.pop(best)
        size -= len(sentence.premise)
        if chosen and (size < 0 or not (repeats or left & sentence.terms)):
            break
        if not chosen or len(left & sentence.terms) > 1:
            sources.add(best[0])
        chosen[best] = sentence
        left -= sentence.terms
    text = " ".join(sentence.premise for _, sentence in sorted(chosen.items()))
    return Excerpt(text, tuple(sorted(sources)), next((s.quote for s in chosen.values()), ""))
