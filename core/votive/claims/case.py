"""What a judge of claims is given, a reply's parts and the evidence, and what it finds.

Nothing of a reply is left out or reworded. Which parts state a fact is for the judge to say.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from votive.answers.semantic.entailment import stems
from votive.parsing.json_objects import parse
from votive.parsing.languages import UNSPACED
from votive.parsing.markup import LABEL
from votive.parsing.sentences import Span, sentence_spans
from votive.result import Claim, ClaimVerdict, TurnKind

MARKER = re.compile(
    r"[ \t>]*+(?:(?P<heading>#{1,6} )|(?P<item>(?:[-*+–] |[•・]|\(?\d{1,2}[.)] |\d{1,2}[、．）]"
    r"|[a-z]\) )[ \t]*(?:\[[ xX]\] )?))?"
)
"""Matches what stands before the text of a line: a bullet, a number or the mark of a heading."""

_CODE_BLOCK = re.compile(r"(?ms)^[ \t]*(`{3,}+|~{3,}+)[^`\n]*\n(?P<code>.*?)(?:^[ \t]*\1|\Z)")
# A line that starts in lower case goes on with the one before, unless that one had ended.
_LINE = re.compile(r"(?:[^\n]|(?<![.:!?|\n])\n(?=[ \t]*[a-z][^)]))++")
_RULE = re.compile(r"[-|:*_=\s]*+")
_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"(\s*:)?')


@dataclass(frozen=True)
class Part:
    """`text` stands at `start:end` of the reply."""

    text: str
    start: int
    end: int
    written: str
    """The text with all that precedes it since the last part, such as its bullet or its key."""
    kind: str = "sentence"
    """Or "heading", "item", "row", "code" or "field"."""


def cut(reply: str) -> list[Part]:
    """Return the parts of a reply in markdown or JSON. Together, their `written` are all of it."""
    spans, parts, done = list(_spans(reply)), [], 0
    for number, ((start, end), kind) in enumerate(spans, 1):
        written = reply[done : end if number < len(spans) else None].strip()
        parts.append(Part(reply[start:end], start, end, written, kind))
        done = end
    return parts


def as_parts(claims: Sequence[str]) -> list[Part]:
    """Take claims that are already split. Offsets are into the claims joined by spaces."""
    parts, start = [], 0
    for claim in claims:
        parts.append(Part(claim, start, start + len(claim), claim))
        start += len(claim) + 1
    return parts


def _spans(reply: str) -> Iterator[tuple[Span, str]]:
    if fields := _fields(reply, 0, len(reply)):
        yield from fields
        return
    done = 0
    for block in _CODE_BLOCK.finditer(reply):
        yield from _lines(reply, done, block.start())
        yield from _fields(reply, *block.span("code")) or [((block.start(1), block.end()), "code")]
        done = block.end()
    yield from _lines(reply, done, len(reply))


def _fields(reply: str, start: int, end: int) -> list[tuple[Span, str]]:
    """Return the sentences of each string value, if this stretch of the reply is JSON."""
    if not isinstance(parse(reply[start:end].strip()), dict | list):
        return []
    values = (found for found in _JSON_STRING.finditer(reply, start, end) if not found[2])
    return [(span, "field") for value in values for span in sentence_spans(reply, *value.span(1))]


def _lines(reply: str, start: int, end: int) -> Iterator[tuple[Span, str]]:
    for line in _LINE.finditer(reply, start, end):
        marker = MARKER.match(reply, *line.span())
        assert marker is not None
        first, last = marker.end(), line.start() + len(line[0].rstrip())
        if first >= last or _RULE.fullmatch(line[0]):
            continue
        if reply[first] == "|" or line[0].count(" | ") > 1:
            yield (first, last), "row"
        else:
            spans = list(sentence_spans(reply, first, last)) or [(first, last)]
            yield from ((span, marker.lastgroup or "sentence") for span in spans)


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


PASS_MARK = 0.5
"""A claim passes with a score of at least this."""

_NOTES = {
    "unsupported": "The evidence does not say this",
    "contradicted": "The evidence says otherwise",
    "miscited": "A passage supports it, but not the one that it cites",
    "unchecked": "The judge gave no verdict",
}
_SAMPLE_NOTES = {
    "unsupported": "Neither the prompt nor the other samples bear this out",
    "contradicted": "The prompt or the other samples say otherwise",
}


class Turn(NamedTuple):
    """A message of the prompt. One that is no evidence only helps to understand the reply."""

    role: str
    text: str
    is_evidence: bool


@dataclass(frozen=True)
class Case:
    """The parts of one reply, and the evidence for them."""

    parts: Sequence[Part]
    context: Sequence[str] = ()
    turns: Sequence[Turn] = ()
    samples: Sequence[str] = ()
    """The other samples' texts. A sample that gave no answer is an empty string."""
    question: str = ""
    closed: bool = True
    """The reply must keep to the evidence. Otherwise it may draw on general knowledge."""

    @cached_property
    def passages(self) -> list[Passage]:
        return [Passage(text) for text in self.context]

    @cached_property
    def numbers(self) -> dict[int, int]:
        """Map each number that the reply may cite to the index of its passage.

        Passages that open with labels, such as "Source 3:", go by those. Others count from 1.
        """
        labels = {
            int(label[1] or label[2]): index
            for index, passage in enumerate(self.context)
            if (label := re.match(LABEL, passage))
        }
        if len(labels) == sum(bool(passage.strip()) for passage in self.context):
            return labels
        return {index + 1: index for index in range(len(self.context))}

    def claim(
        self,
        part: Part,
        verdict: ClaimVerdict,
        confidence: float = 0.0,
        support: float | None = None,
        agreement: float | None = None,
        sources: tuple[int, ...] = (),
        fault: str = "",
    ) -> Claim:
        """Give a part its verdict. `fault` is the words that are at fault, if any are known."""
        note = (_NOTES if self.closed else _NOTES | _SAMPLE_NOTES).get(verdict)
        named = f': "{fault:.200}"' if fault else ""
        return Claim(
            text=part.text,
            start=part.start,
            end=part.end,
            support=support,
            agreement=agreement,
            sources=sources,
            quotes=tuple(self.passages[at].quote(terms(part.text)) for at in sources),
            confidence=round(confidence, 6),
            verdict=verdict,
            note=f"{note}{named}." if note else "",
        )

    def unchecked(self, failure: str) -> Findings:
        return Findings([self.claim(part, "unchecked") for part in self.parts], failure)


class Findings(NamedTuple):
    claims: list[Claim]
    """One for each part that states something."""
    failure: str = ""
    """Why claims are unchecked, if any are, as a sentence."""
    kind: TurnKind | None = None
    """The `Result.kind` of the reply, if the judge told it."""


def by_samples(agreement: float, count: int) -> float:
    """Apply Laplace's rule: few samples give no certainty, however well they agree."""
    return min(agreement, (agreement * count + 1) / (count + 2))
