"""Remove the claims that did not pass from a reply, and keep the offsets of the others true."""

from __future__ import annotations

import re
from collections.abc import Sequence

from votive.claims.parts import MARKER
from votive.claims.passages import REFERS_BACK
from votive.result import Claim

_ITEM_OR_ROW = re.compile(r"[-*+–] |[•・|]|\(?\d{1,2}[.)、．）]|[a-z]\) ")
_TABLE_HEADER = re.compile(r"(?m)^.*\|.*\n[ \t|:]*-[-|: \t\r]*\n\Z")
_LEAD = re.compile(r"(?m)^.*[:：][*_]*+\s*+\Z")
_HEADING = re.compile(r"(?m)^#{1,6} .*\s*\Z")


def without_failed(reply: str, claims: Sequence[Claim]) -> tuple[str, list[Claim]]:
    """Return the shorter reply, and every claim. One that was dropped has `start == end`."""
    if all(claim.passed for claim in claims):
        return reply, list(claims)
    dropped: set[int] = set()
    text, position = "", 0
    moved: list[Claim] = []
    for index, claim in enumerate(claims):
        text += reply[position : claim.start]
        position = claim.end
        # Once its antecedent is gone, a pronoun would seem to refer to an earlier sentence.
        is_orphan = index - 1 in dropped and index > len(dropped) and REFERS_BACK.match(claim.text)
        if claim.passed and is_orphan:
            claim = claim.model_copy(update={"note": "It refers to a claim that was dropped."})
        elif claim.passed:
            moved.append(_at(claim, len(text), len(text) + len(claim.text)))
            text += claim.text
            continue
        dropped.add(index)
        kept_to = max((c.end for c in moved if c.start < c.end), default=0)
        text, position = _closed_up(text, reply, position, kept_to)
        moved = [_at(c, min(c.start, len(text)), min(c.end, len(text))) for c in moved]
        moved.append(_at(claim, len(text), len(text)))
    text = (text + reply[position:]).rstrip()
    return text, [_at(c, min(c.start, len(text)), min(c.end, len(text))) for c in moved]


def _closed_up(text: str, reply: str, position: int, kept_to: int) -> tuple[str, int]:
    """Drop the space that a removed claim leaves, and its bullet, line and heading if now empty.

    `text` is the reply so far, and its last claim that stays ends at `kept_to`.
    """
    while reply[position : position + 1] in (" ", "\t", "\r"):
        position += 1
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
        while reply[position : position + 1] == "\n":
            position += 1
    return text, position


def _without_last(lines: re.Pattern[str], text: str, kept_to: int) -> str:
    found = lines.search(text, kept_to)
    return text[: found.start()] if found else text


def _at(claim: Claim, start: int, end: int) -> Claim:
    return claim.model_copy(update={"start": start, "end": end})
