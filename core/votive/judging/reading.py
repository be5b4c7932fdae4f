"""Find the verdicts in a judge's reply, however they are wrapped.

A reply may think first, fence its JSON, talk around it, or give a list, an object or one line for
each item. Where the JSON is broken, the whole values inside it are still read.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from votive.judging.items import LABEL
from votive.parsing.json_objects import parse
from votive.parsing.thinking import visible

_TOKEN = r'"(?:[^"\\\n]|\\.)*+"?|(?P<opens>[\[{])|(?P<closes>[\]}])'
_OPENING = rf"(?:(?P<label>{LABEL})[\"'*: =-]{{1,8}})?(?P<bracket>[\[{{])"
_STRING_OR_LABEL = rf"""("(?:[^"\\\n]|\\.)*+"?|'\w++')|{LABEL}"""
_DEEPEST = 32
_MOST_BROKEN = 200


def json_values(reply: str) -> Iterator[Any]:
    """Yield the outermost lists and objects that parse. One that follows a label goes under it."""
    text, opening = visible(reply), re.compile(_OPENING)
    position = broken = 0
    while broken < _MOST_BROKEN and (found := opening.search(text, position)):
        start = found.start("bracket")
        written = _bracketed(text, start)
        # Labels are often left without quotes.
        value = parse(re.sub(_STRING_OR_LABEL, lambda m: m[1] or f'"{m[0]}"', written))
        if value is None:
            position, broken = start + 1, broken + 1
        else:
            position = start + len(written)
            yield {found["label"]: value} if found["label"] and isinstance(value, dict) else value


def _bracketed(text: str, start: int) -> str:
    """Return the text from the bracket at `start` to the one that closes it, if one does."""
    depth = 0
    for token in re.compile(_TOKEN).finditer(text, start):
        depth += bool(token["opens"]) - bool(token["closes"])
        if not 0 < depth <= _DEEPEST:
            return "" if depth else text[start : token.end()]
    return ""


def entries(
    value: Any, labels: Collection[str], fields: Collection[str]
) -> Iterator[tuple[str, Any]]:
    """Yield each label with what `value` says of it. `fields` are a verdict's, in order."""
    if isinstance(value, list):
        first, second, *_ = (_label_in(part, labels) for part in [*value[:2], None, None])
        if first and not second and len(value) > 1:
            yield first, dict(zip(fields, value[1:], strict=False))
            return
        for part in value:
            yield from entries(part, labels, fields)
    elif isinstance(value, dict):
        own = (part for key, part in value.items() if key.lower() not in fields)
        named = next(filter(None, (_label_in(part, labels) for part in own)), None)
        if named and any(key.lower() in fields for key in value):
            yield named, value
            return
        for key, part in value.items():
            if label := _label_in(key, labels):
                yield label, part
            else:
                yield from entries(part, labels, fields)


def group_numbers(values: list[Any], labels: Collection[str]) -> dict[str, int]:
    """Give each label the number of its group, leaving out one that stands in several."""
    by_value = [list(_groups(value, labels)) for value in values]
    # A list of groups replaces any draft before it. Without one, each group stands by itself.
    whole = [groups for groups in by_value if len(groups) > 1]
    groups = whole[-1] if whole else [group for groups in by_value for group in groups]
    times = Counter(label for group in groups for label in group)
    return {label: at for at, group in enumerate(groups) for label in group if times[label] == 1}


def _groups(value: Any, labels: Collection[str]) -> Iterator[set[str]]:
    if isinstance(value, dict):
        for part in value.values():
            yield from _groups(part, labels)
    elif isinstance(value, list):
        named = [label for part in value if (label := _label_in(part, labels))]
        inner = [group for part in value for group in _groups(part, labels)]
        if inner:
            yield from (*inner, *({label} for label in named))
        elif named:
            yield set(named)


def _label_in(value: object, labels: Collection[str]) -> str | None:
    """Read "C123", or "Claim C123". A longer text only mentions a label."""
    found = isinstance(value, str) and re.fullmatch(
        rf"\W*(?:[A-Z]+[ _])?({LABEL})\W*", value.upper()
    )
    return found[1] if found and found[1] in labels else None
