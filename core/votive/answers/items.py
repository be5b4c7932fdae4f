"""Define the answer type for an open list of names or phrases."""

from __future__ import annotations

import re
from collections.abc import Hashable
from functools import cache

from votive.answers.base import SetAnswerType
from votive.answers.text import Text, read_words
from votive.parsing.final_answer import (
    final_answer,
    is_empty_list,
    json_entries,
    line_entries,
    list_text,
    split_at,
)
from votive.parsing.languages import UNSPACED, pattern, words
from votive.parsing.markup import plain
from votive.parsing.sentences import sentences

_LEAD_IN = r"""(?x) \A (?: (?:They|These|Those|(?:The|Its|Their)(?:\ [^\s,;]++){1,8}?)
    \ (?:are|were|include) | It\ (?:contains|includes) ) :?\ """
_COMMA_WITHIN_A_NAME = r", (?=(?:Inc|Ltd|LLC|Jr|Sr|D\.C)\b)"
_AND_SO_ON = r"(?i)(?:etc|(?:and |among )?(?:so on|more|others))?[.…]*+"
_NOT_AN_ITEM = r"""(?x) \A(?:and\ )?(?:not|except|excluding|which|because|since|though|but)\b
    | \A(?:[Nn]one\Z|(?:None\ of|There\ (?:is|are))\ [a-z])
    | \b(?:is|are|was|were)(?:\ not|n't)\b | \((?:not|maybe|possibly|perhaps|\?)"""
_VERB = r"\b(?:is|are|was|were|has|have|includes?|contains?|I|[Ll]et)\b"
_MOST_UNMARKED_WORDS = 5


class Items(SetAnswerType[str]):
    """Reads a list of names or phrases, in any order. The answer is a list of strings.

    Each item has its own vote, so one that a single sample adds does not sink the others.
    Items are equal as `Text` answers are, and `Result.field_agreement` scores each of them.
    """

    wanted = 'the items, separated by semicolons, or "none" if there are none'

    def member_key(self, member: str) -> Hashable:
        return Text().key(member)

    def read(self, text: str) -> list[str] | None:
        if (listed := list_text(text)) is None:
            return None
        if is_empty_list(listed):
            return []
        items = json_entries(listed)
        if items is None:
            items = _written_items(listed, marked=final_answer(text) is not None)
        elif len(items) == 1 and is_empty_list(items[0]):
            return []
        if items is None:
            return None
        distinct: dict[Hashable, str] = {}
        for item in filter(None, map(str.strip, items)):
            distinct.setdefault(self.member_key(item), item)
        return list(distinct.values())


def _written_items(listed: str, *, marked: bool) -> list[str] | None:
    listed = plain(listed) if listed.startswith("```") else listed
    # This is JSON that is broken, or that holds more than a list of items.
    if re.match(r"""[\[{]\s*+["'\[{]|[\[{][^\]}\n]*+(?:\n|\Z)""", listed):
        return None
    inline = "\n" not in listed and not re.match(r"[-*•] ", listed)
    entries = _inline_entries(listed) if inline else line_entries(listed)
    items = []
    for entry in entries or ():
        if re.fullmatch(_AND_SO_ON, entry):
            continue
        item = read_words(f"Answer: {entry}")
        if item is None or re.search(_NOT_AN_ITEM, item) or (not marked and _is_prose(item)):
            return None
        items.append(item)
    return items or None


def _inline_entries(line: str) -> list[str]:
    """Split a list that is on one line. Return no entries if it cannot be split safely."""
    line = re.sub(_LEAD_IN, "", line)
    first, *rest = sentences(line) or [line]
    if rest and re.search(rf"\A(?:These|They|This|Those|All|Both|Each)\b|{_VERB}", rest[0]):
        if re.search(r"(?i)\b(?:also|too|as well|so (?:is|are))\b|;", line[len(first) :]):
            return []
        line = first
    if re.fullmatch(r"\*\*[^*]++\*\*\.?", line):
        line = plain(line)
    if re.match(r"1[.)] .* 2[.)] ", line):
        line = re.sub(r"(?:\A|[,;]? )\d\d?[.)] ", ";", line)
    by_semicolons = len(parts := split_at(line, ";；؛|")) > 1
    if not by_semicolons:
        kept = re.sub(_COMMA_WITHIN_A_NAME, "\0", line)
        parts = [part.replace("\0", ", ") for part in split_at(kept, ",，、،")]
    if len(parts) < 2:
        # "No planets" may be an item, or say that there is none.
        return [] if re.match(r"No [a-z]", line) else parts
    if not by_semicolons and re.search(_VERB, parts[0]):
        return []
    joiner = _joiner(alternatives=len(parts) > 2)
    if led := re.match(rf"(?:{joiner})(?: |(?<=[{UNSPACED}]))", parts[-1]):
        return [*parts[:-1], parts[-1][led.end() :]]
    return parts if by_semicolons else [*parts[:-1], *_last_two(parts[-1], joiner)]


def _joiner(*, alternatives: bool) -> str:
    """Match "and" in lower case only, since "E" and "I" are names."""
    joiners = [*words("and"), *(words("or") if alternatives else ()), "&"]
    return "|".join(map(re.escape, sorted(joiners, key=len, reverse=True)))


def _last_two(part: str, joiner: str) -> list[str]:
    """Split the "b and c" that ends a list, unless it is the name of one thing."""
    touching = rf"(?<=[{UNSPACED}]{{2}})(?:{joiner}) ?(?=[{UNSPACED}]{{2}})"
    halves = re.split(rf" (?!&)(?:{joiner}) |{touching}", part)
    quoted = re.fullmatch(r"""["“«*_][^"”»*_]++["”»*_]\.?""", part)
    return halves if len(halves) == 2 and not quoted and plain(part) not in _places() else [part]


@cache
def _places() -> frozenset[str]:
    from babel import Locale

    names = Locale("en").territories.values()
    return frozenset(name.replace("&", "and").replace("St.", "Saint") for name in names)


def _is_prose(item: str) -> bool:
    """Check if an entry of a reply without a marker is more likely a part of a sentence."""
    unspaced = len(re.findall(f"[{UNSPACED}]", item))
    if len(item.split()) > _MOST_UNMARKED_WORDS or unspaced > 2 * _MOST_UNMARKED_WORDS:
        return True
    verb = re.search(rf"{_VERB}|[:：]|(?<=.){pattern('is')}(?=.)", item)
    return verb is not None or re.fullmatch(r"(?i)(?:sure|okay|well|so|hmm+)\W*", item) is not None
