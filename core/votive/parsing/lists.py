"""Find the list that a reply gives as its answer, and split it into entries."""

from __future__ import annotations

import json
import re

from votive.parsing.final_answer import final_answer, is_refusal
from votive.parsing.json_objects import parse
from votive.parsing.languages import pattern
from votive.parsing.markup import plain
from votive.parsing.refusals import retracts
from votive.parsing.sentences import is_pleasantry
from votive.parsing.thinking import visible

MAX_LENGTH = 20_000
_BULLET = r"\A\s*+(?:[-*•+]|\d{1,3}[.)]) ++"
# A separator inside brackets or quotes, or among a number's digits, separates nothing.
_PROTECTED = r"""\([^()]*+\)|\[[^\[\]]*+\]|"[^"]*+"|“[^“”]*+”|«[^«»]*+»|《[^《》]*+》|「[^「」]*+」
    |(?<![\w*])\*[^*]++\*(?![\w*])|\d,(?=\d{3}(?!\d))"""


def list_text(text: str) -> str | None:
    """Return the part of a reply that holds its list, or None if it gives no firm answer.

    Without a marker, that is the whole reply, less a line that introduces it and a pleasantry.
    """
    if marked := final_answer(text):
        words = marked.whole if marked.firm else ""
    else:
        words = "" if is_refusal(text) or retracts(text) else visible(text)
    lines = words.split("\n")
    while lines and (not lines[-1].strip() or is_pleasantry(lines[-1])):
        lines.pop()
    if lines and lines[0].rstrip("*_ ").endswith((":", "：")):
        denied = re.search(rf"n't\b|{pattern('negation')}|\bexcept\b", lines[0][:300])
        lines = [] if denied else lines[1:]
    words = "\n".join(lines).strip()
    return words if 0 < len(words) <= MAX_LENGTH else None


def is_empty_list(words: str) -> bool:
    """Check if the words say that the list has no members, perhaps with a reason."""
    opening = re.split(r"(?:\.|,? because| [-–—]) | \(", words, maxsplit=1)[0]
    excepts = re.search(r"(?i)\b(?:except|but|only|besides|other than|apart from)\b", words)
    return not excepts and re.fullmatch(rf"{pattern('none')}|∅", plain(opening)) is not None


def json_entries(words: str) -> list[str] | None:
    """Read a JSON array of plain values, which may be an object's only field."""
    value = parse(plain(words)) if plain(words).startswith(("[", "{")) else None
    if isinstance(value, dict) and len(value) == 1:
        (value,) = value.values()
    if not isinstance(value, list) or not all(isinstance(v, str | int | float) for v in value):
        return None
    return [entry if isinstance(entry, str) else json.dumps(entry) for entry in value]


def line_entries(words: str) -> list[str] | None:
    """Read one entry from each line. Return None if the list has levels, or prose within it."""
    lines = [line for line in words.split("\n") if line.strip()]
    bullets = [re.match(_BULLET, line) for line in lines]
    indents = {len(line) - len(line.lstrip()) for line in lines[1:]}
    if any(bullets) != all(bullets) or len(indents) > 1:
        return None
    entries = (re.sub(_BULLET, "", line).strip().rstrip(",;") for line in lines)
    # In "**Paris**: the capital", only the name is the entry.
    return [re.sub(r"\A\*\*([^*]+?)(?::\*\*|\*\*(?::| [-–—])) .*", r"\1", e) for e in entries]


def split_at(words: str, separators: str) -> list[str]:
    """Split at any of the characters in `separators`, outside brackets, quotes and numbers."""
    words = re.sub(r"\A\[([^\[\]]*+)\]\Z|\A\\?\{([^{}]*?)\\?\}\Z", r"\1\2", words)
    found = re.finditer(rf"(?x){_PROTECTED}|(?P<cut>[{separators}])", words)
    cuts = [match.start() for match in found if match["cut"]]
    parts = (words[a + 1 : b].strip() for a, b in zip([-1, *cuts], [*cuts, None], strict=True))
    return [part for part in parts if part]
