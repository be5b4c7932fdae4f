"""Decide which lines below a marked answer are part of it, and which only comment on it.

A line is kept unless it is clearly a comment. Keeping too much splits a vote, which lowers the
confidence; keeping too little merges different answers, which raises it.
"""

from __future__ import annotations

import re

from votive.parsing.languages import pattern
from votive.parsing.markup import is_pleasantry

_ITEM = r"\s*+(?:(?:[-*•]|\d\d?[.)]) |\|)"
_BREAK = r"\s*+(?:(?:[-*_] ?){3,}+\Z|#{2,6} |</\w+>\Z|\[\^?\d\d?\]|\([^()]*+\)\.?\Z|[✅✔✓])"
_REFERS_BACK = r"\W*+(?:It|This|That|These|They|I|We|Because|Since|See|According|Here)\b"
_FIELD = r"[\s*-]*+[^\W\d][\w ]{0,24}\**+: \S"
_MAX_LENGTH = 20_000


def continuation(first: str, rest: str) -> str:
    """Return the start of `rest` that continues the answer `first`, which it follows directly."""
    if len(rest) > _MAX_LENGTH:
        taken = continuation(first, rest[:_MAX_LENGTH])
        return rest if len(taken) > _MAX_LENGTH - 1000 else taken
    if first.rstrip("*_").endswith((":", "：")):
        return rest.rstrip()
    depth, fenced = _depth(first), first.count("```") % 2 == 1
    previous, end, after_blank = first.rpartition("\n")[2], 0, False
    for found in re.finditer(r"(?m)^.*+", rest):
        line = found[0].rstrip()
        if not line:
            after_blank = found.start() > 0 or first.endswith("\n")
            continue
        following = rest[found.end() + 1 : found.end() + 400].partition("\n")[0]
        if not (fenced or depth > 0 or _continues(previous, line, after_blank, following)):
            break
        depth += _depth(line)
        fenced ^= line.count("```") % 2 == 1
        previous, end, after_blank = line, found.end(), False
    return rest[:end].rstrip()


def _continues(previous: str, line: str, after_blank: bool, following: str) -> bool:
    if re.match(_BREAK, line) or is_pleasantry(line):
        return False
    if _is_note(line):
        # Among other fields, "reason: late" is one more.
        return not after_blank and re.match(_FIELD, previous) is not None
    if re.match(_ITEM, line):
        # Bullets of whole sentences below a short answer give its reasons.
        return bool(re.match(_ITEM, previous)) or not (after_blank or _is_sentence(line))
    if previous.endswith((",", ":")):
        return True
    if line.rstrip("*_").endswith((":", "：")) and re.fullmatch(r"[^\W\d][\w ,'’]*+:", line):
        return not re.match(_REFERS_BACK, line) and not after_blank
    if _is_sentence(line):
        if after_blank or _is_sentence(previous):
            return not after_blank
        # "12 Main St." is part of the answer if a line that is no comment follows it.
        is_comment = _is_sentence(following) or _is_note(following) or re.match(_BREAK, following)
        return bool(following.strip()) and not is_comment and not re.match(_REFERS_BACK, line)
    return not (after_blank and previous.endswith("```"))


def _is_note(line: str) -> bool:
    return re.match(rf"[\W_]*+{pattern('note')}[*_ ]*+(?:[:：]|\Z)", line) is not None


def _is_sentence(line: str) -> bool:
    line = re.sub(_ITEM, "", line[:300], count=1).strip("*_ ") + line[300:][-3:]
    if line.endswith(("。", "！", "।", "۔")):
        return True
    words = len(re.findall(r"(?<!\S)[^\s\d=+*/<>(){}_.-]{2,}+", line))
    if re.match(_REFERS_BACK, line) and words > 1:
        return True
    ended = re.search(r"[.!?][\"”)*]{0,2}\Z", line) is not None
    return not line[:1].islower() and words >= 2 and ended


def _depth(text: str) -> int:
    """Count the brackets that `text` opens at the end of a line, less those that it closes."""
    opened = len(re.findall(r"(?m)[{\[(] *+$|\\begin\{|^\{(?!.*\})", text))
    return opened - len(re.findall(r"(?m)^\s*+\\?[}\])]|\\end\{|^[^{\n]++\}$", text))
