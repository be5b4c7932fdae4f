"""Cut a reply into parts: its sentences, headings, list items, table rows and blocks of code.

Nothing is left out and nothing is reworded. Which parts state a fact is for the judge to say.
Those that fail can be taken out again.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from votive.claims.passages import REFERS_BACK
from votive.parsing.json_objects import parse
from votive.parsing.sentences import Span, sentence_spans
from votive.result import Claim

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


_ITEM_OR_ROW = re.compile(r"[-*+–] |[•・|]|\(?\d{1,2}[.)、．）]|[a-z]\) ")
_TABLE_HEADER = re.compile(r"(?m)^.*\|.*\n[ \t|:]*-[-|: \t\r]*\n\Z")
_LEAD = re.compile(r"(?m)^.*[:：][*_]*+\s*+\Z")
_HEADING = re.compile(r"(?m)^#{1,6} .*\s*\Z")


def without_failed(reply: str, claims: Sequence[Claim]) -> tuple[str, list[Claim]]:
    """Return the shorter reply, and every claim. One that was dropped has `start == end`."""
    if all(claim.passed for claim in claims):
        return reply, list(claims)
    text, position, kept_to = "", 0, 0
    moved: list[Claim] = []
    for claim in claims:
        text += reply[position : claim.start]
        start, position = len(text), claim.end
        # Once its antecedent is gone, a pronoun would seem to refer to an earlier sentence.
        is_orphan = kept_to and moved[-1].start == moved[-1].end and REFERS_BACK.match(claim.text)
        if claim.passed and not is_orphan:
            text += claim.text
            kept_to = len(text)
        else:
            text, position = _closed_up(text, reply, position, kept_to)
            moved = [_within(text, earlier) for earlier in moved]
            note = "It refers to a claim that was dropped." if claim.passed else claim.note
            claim = claim.model_copy(update={"note": note})
        moved.append(_within(text, claim.model_copy(update={"start": start, "end": len(text)})))
    text = (text + reply[position:]).rstrip()
    return text, [_within(text, claim) for claim in moved]


def _closed_up(text: str, reply: str, position: int, kept_to: int) -> tuple[str, int]:
    """Drop the space that a removed claim leaves, and its bullet, line and heading if now empty.

    `text` is the reply so far, and its last claim that stays ends at `kept_to`.
    """
    position = len(reply) - len(reply[position:].lstrip(" \t\r"))
    if reply[position : position + 1] not in ("", "\n"):
        return text, position
    line_start = text.rfind("\n") + 1
    if not MARKER.fullmatch(text, line_start):
        return text.rstrip(" \t"), position
    in_block = bool(text[line_start:].strip()) or reply[:position].rstrip().endswith("|")
    text, position = text[:line_start], position + 1
    following = reply[position:].lstrip()
    if in_block and not _ITEM_OR_ROW.match(following):
        text = _without_last(_LEAD, _without_last(_TABLE_HEADER, text, kept_to), kept_to)
    if not following or following.startswith("#"):
        text = _without_last(_HEADING, text, kept_to)
    if not text or text.endswith("\n\n"):
        position = len(reply) - len(reply[position:].lstrip("\n"))
    return text, position


def _without_last(lines: re.Pattern[str], text: str, kept_to: int) -> str:
    found = lines.search(text, kept_to)
    return text[: found.start()] if found else text


def _within(text: str, claim: Claim) -> Claim:
    start, end = min(claim.start, len(text)), min(claim.end, len(text))
    return claim.model_copy(update={"start": start, "end": end})
