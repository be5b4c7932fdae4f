"""Remove the claims that did not pass from a reply, and keep the offsets of the others true."""

from __future__ import annotations

from collections.abc import Sequence

from votive.claims.splitting import MARKER, Statement
from votive.result import Claim


def without_failed(
    reply: str, statements: Sequence[Statement], claims: Sequence[Claim]
) -> tuple[str, list[Claim]]:
    """Return the shorter reply, and every claim. One that was dropped has `start == end`."""
    dropped: set[int] = set()
    text, position = "", 0
    moved: list[Claim] = []
    for index, (statement, claim) in enumerate(zip(statements, claims, strict=True)):
        text += reply[position : claim.start]
        position = claim.end
        # Once its antecedent is gone, a pronoun would seem to refer to an earlier sentence.
        if (
            claim.verdict == "supported"
            and statement.antecedent in dropped
            and index > len(dropped)
        ):
            claim = claim.model_copy(update={"note": "It refers to a claim that was dropped."})
        elif claim.verdict == "supported":
            moved.append(_at(claim, len(text), len(text) + len(claim.text)))
            text += claim.text
            continue
        dropped.add(index)
        text, position = _closed_up(text, reply, position)
        moved.append(_at(claim, len(text), len(text)))
    text = (text + reply[position:]).rstrip()
    return text, [_at(c, min(c.start, len(text)), min(c.end, len(text))) for c in moved]


def _closed_up(text: str, reply: str, position: int) -> tuple[str, int]:
    """Drop the space that a removed claim leaves, and its bullet and line if they are empty."""
    while reply[position : position + 1] in (" ", "\t", "\r"):
        position += 1
    if reply[position : position + 1] not in ("", "\n"):
        return text, position
    line_start = text.rfind("\n") + 1
    if not MARKER.fullmatch(text, line_start):
        return text.rstrip(" \t"), position
    text, position = text[:line_start], position + 1
    if not text or text.endswith("\n\n"):
        while reply[position : position + 1] == "\n":
            position += 1
    return text, position


def _at(claim: Claim, start: int, end: int) -> Claim:
    return claim.model_copy(update={"start": start, "end": end})
