"""Validate, name and label the options of a `Choice`."""

from __future__ import annotations

import re
import string
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from votive.errors import ConfigError

_MOST_ORDERS = 8
_ABOUT_POSITION = r"(?i)\b(?:of the (?:above|preceding|foregoing)|(?:all|none|both) of these)\b"
_ABOUT_LETTERS = r"(?<![\w-])\(?[A-E]\)?,? (?:and|or|nor|&) \(?[A-E](?![\w-])"


class Option(NamedTuple):
    value: Any
    label: str
    """The option's letter, or its name if letters would run out or look like other options."""
    name: str
    description: str
    aliases: tuple[str, ...]

    @property
    def line(self) -> str:
        """Format the option as the instruction lists it."""
        text = ": ".join(filter(None, (self.name, self.description)))
        if self.label != self.name:
            return f"{self.label}. {text}"
        return f"{self.name}. {self.description}" if self.description else f"- {text}"


def checked_options(
    given: object, *, lettered: bool = True, owner: str = "Choice"
) -> tuple[Option, ...]:
    """Name and label the options that were given to the answer type called `owner`."""
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise ConfigError(
            f"{owner} takes a list, an Enum or a {{label: description}} mapping, not {given!r:.80}."
        )
    # A set's order changes between runs, and with it the prompt.
    values = sorted(given, key=str) if isinstance(given, set | frozenset) else list(given)
    if len(values) < 2:
        raise ConfigError(f"{owner} needs at least two options, not {values!r:.80}.")
    names = [_name(value) for value in values]
    for value, name in zip(values, names, strict=True):
        if value is None or not name:
            raise ConfigError(f'An option cannot be {value!r}. Give it a name, such as "none".')
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ConfigError(f"The option {name!r:.80} is given {count} times. List each one once.")
    letters = list(string.ascii_uppercase[: len(names)])
    cased = [name.upper() for name in names] if max(map(len, names)) == 1 else names
    confusing = any(
        name in letters and name != letter for name, letter in zip(cased, letters, strict=False)
    )
    labels = letters if lettered and len(names) == len(letters) and not confusing else names
    return tuple(
        Option(
            value,
            label,
            name,
            " ".join(str(given[value] or "").split()) if isinstance(given, Mapping) else "",
            (value.name,) if isinstance(value, Enum) else (),
        )
        for value, label, name in zip(values, labels, names, strict=True)
    )


def rotations(options: Sequence[Option]) -> list[tuple[Option, ...]]:
    """List up to 8 rotations of the options, lettered afresh. The first is the given order.

    "None of the above" keeps its place. If an option names others by letter, nothing moves.
    """
    texts = [f"{option.name} {option.description}" for option in options]
    places = [at for at, text in enumerate(texts) if not re.search(_ABOUT_POSITION, text)]
    if len(places) < 2 or any(re.search(_ABOUT_LETTERS, text) for text in texts):
        return [tuple(options)]
    lettered = any(option.label != option.name for option in options)
    count = min(len(places), _MOST_ORDERS)
    orders = []
    # Sorting by reversed bits spreads the first few shifts, since a vote may stop early.
    for step in sorted(range(count), key=lambda step: f"{step:03b}"[::-1]):
        shift = step * len(places) // count
        order = list(options)
        for place, source in zip(places, places[shift:] + places[:shift], strict=True):
            label = options[place if lettered else source].label
            order[place] = options[source]._replace(label=label)
        orders.append(tuple(order))
    return orders


def _name(value: object) -> str:
    if isinstance(value, Enum):
        value = value.value if isinstance(value.value, str) else value.name
    return " ".join(str(value).split())
