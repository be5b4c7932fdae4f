"""Find the sentences of a text by their offsets, in any script."""

from __future__ import annotations

import re
from collections.abc import Iterator

from votive.parsing.citations import CITATION

Span = tuple[int, int]

_CLOSERS = r"[*_\"'”’»)」』）]{0,4}"
_CITED = rf"(?:[ \t]?(?:{CITATION}))*+"
_END = re.compile(
    rf"[。！？｡।॥۔؟።፧။។։]++{_CLOSERS}{_CITED}"
    rf"|(?P<stop>(?<![.!?])[.!?]++){_CLOSERS}{_CITED}(?:(?=\s|\Z)|(?<=[!?])(?=[\u3040-\u9fff]))"
    # Thai has no full stop. It parts sentences by a space, and words by nothing.
    r"|(?<=[\u0e00-\u0e7f]{20})(?= [\u0e00-\u0e7f]{10})"
)
_TITLES = (
    "Mr Mrs Ms Dr Dra St Mt Ft Prof Gen Rev Capt Col Lt Sgt Gov Sen Rep Hon Sr Sra Mme Mlle Hr Fr "
    "vs approx ca cf bzw ggf inkl zzgl evtl ул им"
)
_ABBREVIATION = re.compile(
    rf"(?:\b(?:{'|'.join(_TITLES.split())})|(?<![\w°'’/-])[A-ZА-Я]|\b[^\W\d]\.[^\W\d]|\b[zdu])\Z"
)
_BEFORE_NUMBER = re.compile(
    r"(?i)\b(?:no|nr|art|fig|sec|vol|pp?|rs|est|max|min|ext|tel|abs"
    r"|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\Z"
)
# After "the U.S." or "plan B.", one of these shows that a sentence has ended after all.
_OPENER = re.compile(r"(?:The|It|He|She|They|We|You|This|These|There|In|If|However|But)\b")
# German and its neighbours write "am 3. Mai" and "im 19. Jahrhundert".
_ORDINAL = re.compile(r"(?i)\b(?:am|im|vom|zum|zur|bis|ab|de[mnrs]|die|das) \d\d?\Z")


def sentence_spans(text: str, start: int = 0, end: int | None = None) -> Iterator[Span]:
    """Yield the sentences of `text[start:end]`. A citation after a full stop stays with it."""
    end = len(text) if end is None else end
    for match in _END.finditer(text, start, end):
        before = text[max(start, match.start() - 12) : match.start()]
        after = text[match.end() : min(end, match.end() + 20)].lstrip()
        if match["stop"] and match[0][-1] not in "]】" and _goes_on(before, match["stop"], after):
            continue
        yield from trimmed(text, start, match.end())
        start = match.end()
    yield from trimmed(text, start, end)


def trimmed(text: str, start: int, end: int) -> Iterator[Span]:
    """Yield the span without the space around it, unless it holds no letter or digit."""
    part = text[start:end]
    if re.search(r"[^\W_]", part):
        yield start + len(part) - len(part.lstrip()), start + len(part.rstrip())


def _goes_on(before: str, stop: str, after: str) -> bool:
    # A lower-case word goes on with the sentence, but "iPhone" and "eBay" may start one.
    if after[:1].islower() and not after[1:2].isupper():
        return stop != "." or not re.search(r"(?:[^\W\d]{5}|\d)\Z", before)
    if stop != "." or _OPENER.match(after):
        return False
    return bool(
        _ABBREVIATION.search(before)
        or _ORDINAL.search(before)
        or (after[:1].isdigit() and _BEFORE_NUMBER.search(before))
    )
