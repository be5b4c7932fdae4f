"""Find where a model stops answering, and goes on with a question of its own."""

from __future__ import annotations

import re
from collections.abc import Sequence

from votive.parsing.languages import pattern
from votive.parsing.languages.detection import possible_languages
from votive.parsing.markers import Span, line_before

_INTRODUCTION = r"""(?isx) .*[:：]\W*+
    | \W*+(?:\w++[,!]\ )?(?:let|sure|ok|okay|here|first|we|I|to|the\ (?:user|question))\b.*"""
_RECONSIDERS = r"""(?ix) \b(?: wait|hmm+|actually|mistake|misread|oops|re-?check|double-check|verify
    | (?:is|was)\ (?:that|this|it)\ (?:really\ )?(?:right|correct) | but\ (?:what|is|does)
    | (?:am|did)\ I )\b"""


def own_turn(reply: str, found: Sequence[Span]) -> tuple[int, bool]:
    """Return where the reply to the user's question ends, and whether that is in doubt.

    `found` are the reply's answer markers. A question that comes before all of them may repeat the
    user's, or be a step of the reasoning.
    """
    if (start := _between_answers(reply, found)) is not None:
        return start, False
    if "\n" not in reply:
        return len(reply), False
    label = pattern("question", ("en", *possible_languages(reply)))
    asks = re.compile(rf"(?m)^[#*> \[]{{0,6}}+{label}(?: ?\d{{1,3}})?[*\]]{{0,2}} ?[:：]")
    first = asks.search(reply)
    if first is None or (found and _is_final(reply, found[-1]) and not _is_final(reply, found[0])):
        return len(reply), False
    if found and found[0].start < first.start():
        return first.start(), bool(re.search(_RECONSIDERS, reply[first.end() : found[-1].start]))
    before = reply[: first.start()].strip()
    if not before or before.startswith("#") or re.fullmatch(_INTRODUCTION, before[-300:]):
        following = asks.search(reply, found[0].end) if found else None
        return len(reply), following is not None and following.start() < found[-1].start
    is_bare = re.fullmatch(r"\W*+(?:\d[\d.,/]*+|[A-Z])\W*+", before)
    if is_bare or re.search(r"(?m)^(?:A|Assistant|AI):", reply[first.end() :]):
        return first.start(), False
    asked = re.search(r"[?？]", reply[first.end() :].partition("\n\n")[0])
    return len(reply), asked is not None and reply[: first.start()].endswith("\n\n")


def _between_answers(reply: str, found: Sequence[Span]) -> int | None:
    """Find a question with a vague label or none, between the first answer and a second like it."""
    if len(found) < 2 or _is_final(reply, found[-1]) or found[0].marker == "phrase":
        return None
    first = found[0]
    second = next((span for span in found[1:] if span.marker == first.marker), None)
    # A reply that asks and answers from its start may be working through steps.
    if second is None or re.search(r"[?？]", reply[: first.start]):
        return None
    label = f"(?:{pattern('question', ('en',))}|{pattern('exercise')})"
    asks = re.compile(
        rf"(?m)^[#*> ]{{0,6}}+(?:{label}(?: ?\d{{1,3}}[.):]|\**:)|.{{10,400}}[?？]\**+$)"
        r"|(?<=\S )Q(?:uestion)?:"
    ).search(reply, first.start, second.start)
    if asks is None or asks.start() <= first.start:
        return None
    return None if re.search(_RECONSIDERS, reply[first.start : second.start]) else asks.start()


def _is_final(reply: str, span: Span) -> bool:
    return re.search(r"(?i)\bfinal[ _]\Z", line_before(reply, span.start)) is not None
