"""Split a passage into windows that fit a judge, and find the parts that concern a claim."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, pairwise

from votive.answers.semantic.wording import stems
from votive.parsing.citations import without_label
from votive.parsing.languages import UNSPACED
from votive.parsing.sentences import Span, sentence_spans
from votive.parsing.text_keys import tokens

_LONGEST_SENTENCE = 500
_MOST_SENTENCES = 30
# A single line break before a lower-case letter is a wrapped line, as in text from a PDF.
_BLOCK = re.compile(r"(?:[^\n]|\n(?=[a-z]))++")
_REFERS_BACK = re.compile(r"(?:Its?|They|Their|This|These)\b")


def terms(text: str) -> frozenset[str]:
    """Return the content words of `text`, or its pairs of characters where words are not spaced."""
    runs = re.findall(f"[{UNSPACED}]+", text)
    pairs = (run[at : at + 2] for run in runs for at in range(max(1, len(run) - 1)))
    spaced = unaccented(re.sub(f"[{UNSPACED}]+", " ", text))
    return frozenset((*pairs, *(stem[:6] for stem in stems(spaced))))


def word_pairs(text: str) -> frozenset[tuple[str, str]]:
    return frozenset(pairwise(tokens(text)))


def unaccented(text: str) -> str:
    """Drop accents and vowel signs, so that "Zürich" matches "Zurich"."""
    if text.isascii():
        return text
    parts = unicodedata.normalize("NFKD", text)
    return "".join(part for part in parts if not unicodedata.category(part).startswith("M"))


class Passage:
    """A text that claims are checked against: a retrieved passage, or another sample."""

    def __init__(self, text: str) -> None:
        self.text = without_label(text)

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
    def sentence_terms(self) -> list[frozenset[str]]:
        return [terms(self.text[start:end]) for start, end in self.spans]

    @cached_property
    def terms(self) -> frozenset[str]:
        return frozenset().union(*self.sentence_terms)

    @cached_property
    def word_pairs(self) -> frozenset[tuple[str, str]]:
        return word_pairs(self.text)

    def windows(self, size: int) -> list[range]:
        """Cover every sentence with runs of at most `size` characters that overlap by a quarter."""
        spans, found, first = self.spans, [], 0
        while first < len(spans):
            last = first
            while last + 1 < len(spans) and spans[last + 1][1] - spans[first][0] <= size:
                last += 1
            found.append(range(first, last + 1))
            following = last + 1
            while last + 1 < len(spans) and following - 1 > first:
                if spans[last][1] - spans[following - 1][0] > size // 4:
                    break
                following -= 1
            first = following
        return found

    def window_text(self, window: range) -> str:
        return self.text[self.spans[window[0]][0] : self.spans[window[-1]][1]]

    def closest(self, wanted: frozenset[str], count: int) -> list[int]:
        """Choose up to `count` sentences that together cover most of `wanted`, the best first."""
        own, chosen, left = self.sentence_terms, list[int](), set(wanted)
        for _ in range(min(count, len(own))):
            best = max(
                (at for at in range(len(own)) if at not in chosen),
                key=lambda at: (len(left & own[at]), len(wanted & own[at])),
            )
            chosen.append(best)
            left -= own[best]
        return chosen

    def excerpt(self, wanted: frozenset[str], count: int) -> str:
        """Join the closest sentences in their order, each with what its "It" refers to."""
        chosen = set(self.closest(wanted, count))
        chosen |= {at - 1 for at in chosen if at and _REFERS_BACK.match(self.sentence(at))}
        return " ".join(map(self.sentence, sorted(chosen)))

    def window_about(self, wanted: frozenset[str], size: int) -> str:
        """Join as many of the closest sentences as fit in `size` characters, in their order."""
        ranked = self.closest(wanted, _MOST_SENTENCES)
        lengths = accumulate(len(self.sentence(at)) for at in ranked)
        chosen = (at for at, length in zip(ranked, lengths, strict=True) if length <= size)
        return " ".join(map(self.sentence, sorted(chosen)))

    def sentence(self, index: int) -> str:
        return self.text[slice(*self.spans[index])]

    def quote(self, wanted: frozenset[str]) -> str:
        """Return the sentence that is closest to a claim, exactly as it stands in the passage."""
        return "".join(map(self.sentence, self.closest(wanted, 1)))

    def _pieces(self, start: int, end: int) -> Iterator[Span]:
        while end - start > _LONGEST_SENTENCE:
            limit = start + _LONGEST_SENTENCE
            cut = max(self.text.rfind(" ", limit - 50, limit), 0) or limit
            yield start, cut
            start = self.text.find(" ", cut - 120, cut - 60) + 1 or cut - 100
        yield start, end
