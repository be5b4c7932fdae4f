"""Split a text in any script into sentences.

A full stop after a lone capital or a number cannot be settled from the text. In prose it belongs to
an initial, a list's number or an ordinal ("John F. Kennedy", "am 3. Mai"). In an answer it ends the
value ("B. Lyon is too small"). So the caller says which it has, with `initials`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from votive.parsing.markup import CITATION

Span = tuple[int, int]

_STOPS = "。！？｡।॥۔؟።፧။។։"
_TRAILING = rf"[*_\"'”’»)」』）]{{0,4}}(?:[ \t]?(?:{CITATION}))*+"
_END = (
    rf"[.!?{_STOPS}](?:(?<=[{_STOPS}])[{_STOPS}]*+|(?<![.!?]{{2}})(?P<spaced>[.!?]*+)){_TRAILING}"
    r"(?(spaced)(?:(?=\s|\Z)|(?<=[!?])(?=[\u3040-\u9fff])))"
)
# Thai has no full stop. It parts sentences by a space, and words by nothing.
_THAI_END = r"(?<=[\u0e00-\u0e7f]{20})(?= [\u0e00-\u0e7f]{10})"
_ABBREVIATIONS = (
    "Mr Mrs Ms Dr Dra St Mt Ft Jr Sr Sra Prof Gen Rev Capt Col Lt Sgt Gov Sen Rep Hon Mme Mlle Hr "
    "Fr Inc Co Fig Art Rs vs approx ca cf etc sq bzw ggf inkl zzgl evtl ул им"
)
_ABBREVIATION = rf"(?:\b(?:{'|'.join(_ABBREVIATIONS.split())})|\.[^\W\d])\Z"
_BEFORE_NUMBER = (
    r"(?i)\b(?:no|nr|art|fig|sec|vol|pp?|rs|est|max|min|ext|tel|abs"
    r"|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\Z"
)
# German and its neighbours write "z. B.", "am 3. Mai" and "im 19. Jahrhundert".
_INITIAL = (
    r"(?:(?<![\w°'’/-])[A-ZА-Я]|\b[zdu]|\A ?\d\d?"
    r"|\b(?i:am|im|vom|zum|zur|bis|ab|de[mnrs]|die|das) \d\d?)\Z"
)
# After "the U.S." or "plan B.", one of these shows that a sentence has ended after all.
_OPENER = r"(?:The|It|He|She|They|We|You|This|These|There|In|If|However|But)\b"


def sentences(text: str, *, initials: bool = False) -> list[str]:
    """Split `text` into sentences and lines, keeping those that hold a letter or a digit."""
    return [
        line[start:end]
        for line in text.split("\n")
        if line
        for start, end in sentence_spans(line, 0, len(line), initials=initials)
    ]


def sentence_spans(text: str, start: int, end: int, *, initials: bool = True) -> Iterator[Span]:
    """Yield the sentences of the paragraph `text[start:end]`, whose lines may be wrapped.

    A citation after a full stop stays with its sentence.
    """
    is_thai = not text.isascii() and re.search(r"[\u0e00-\u0e7f]", text[start:end])
    for match in re.compile(f"{_END}|{_THAI_END}" if is_thai else _END).finditer(text, start, end):
        if match["spaced"] is not None and match.end() < end and match[0][-1] not in "]】":
            before = text[max(start, match.start() - 12) : match.start()]
            after = text[match.end() : min(end, match.end() + 20)].lstrip()
            if _goes_on(before, match[0][0] + match["spaced"], after, initials):
                continue
        yield from _trimmed(text, start, match.end())
        start = match.end()
    if start < end:
        yield from _trimmed(text, start, end)


def _trimmed(text: str, start: int, end: int) -> Iterator[Span]:
    """Yield the span without the space around it, unless it holds no letter or digit."""
    part = text[start:end]
    if re.search(r"[^\W_]", part):
        yield start + len(part) - len(part.lstrip()), start + len(part.rstrip())


def _goes_on(before: str, stop: str, after: str, initials: bool) -> bool:
    # A lower-case word goes on with the sentence, but "iPhone" and "eBay" may start one.
    if after[:1].islower() and not after[1:2].isupper():
        return stop != "." or not re.search(r"(?:[^\W\d]{5}|\d)\Z", before)
    if stop != "." or re.match(_OPENER, after):
        return False
    return bool(
        re.search(_ABBREVIATION, before)
        or (initials and re.search(_INITIAL, before))
        or (after[:1].isdigit() and re.search(_BEFORE_NUMBER, before))
    )


def closing_sentences(reply: str) -> list[str]:
    """Return the last sentences of a reply, without a closing pleasantry."""
    found = sentences(reply[-2000:])
    if len(reply) > 2000:
        del found[:1]
    while found and is_pleasantry(found[-1]):
        found.pop()
    return found


def is_pleasantry(sentence: str) -> bool:
    pattern = r"(?i)\W*+(?:(?:I )?hope\b|(?:please )?let me know|feel free|if you (?:have|need) )"
    return re.match(pattern, sentence) is not None
