"""Define the answer type for one of a fixed set of options, and how options are listed."""

from __future__ import annotations

import copy
import re
import string
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from enum import Enum
from functools import cached_property
from types import EllipsisType
from typing import Any, Generic, TypeVar

from votive.answers.base import NOT_IN_CONTEXT, AnswerType, is_built_in
from votive.answers.choice.mentions import Index, Option
from votive.answers.choice.reader import read_choice
from votive.errors import ConfigError
from votive.result import as_text
from votive.sample import T

# A server that enforces JSON but not the schema leaves the name of the field to the model.
_ONE_FIELD = r'\s*+\{\s*+"(?i:letter|option|choice|label)"\s*+:(\s*+"[^"\n]++")\s*+\}\s*+'
# Providers refuse a schema with many more values than this.
_MOST_IN_SCHEMA = 250
_MOST_ORDERS = 8
_ABOUT_POSITION = r"(?i)\b(?:of the (?:above|preceding|foregoing)|(?:all|none|both) of these)\b"
_ABOUT_LETTERS = r"(?<![\w-])\(?[A-E]\)?,? (?:and|or|nor|&) \(?[A-E](?![\w-])"


A = TypeVar("A")


class ListedOptions(AnswerType[A], Generic[A, T]):
    """Lists options of the type `T` in the prompt. An answer has the type `A`."""

    def __init__(
        self,
        options: Iterable[T],
        *,
        letters: bool = True,
        instruction: str | EllipsisType | None = ...,
    ) -> None:
        super().__init__(instruction=instruction)
        self.letters = letters
        self._options = _checked_options(options, lettered=letters, owner=type(self).__name__)

    @cached_property
    def _index(self) -> Index:
        return Index(self._options)

    @property
    def _lettered(self) -> bool:
        return any(option.label != option.name for option in self._options)

    @property
    def options(self) -> tuple[T, ...]:
        return tuple(option.value for option in self._options)

    def instruct(self, *, reasoning: bool, grounded: bool) -> str:
        request = super().instruct(reasoning=reasoning, grounded=grounded)
        listing = "\n".join(option.line for option in self._options)
        return f"Options:\n{listing}\n\n{request}" if request else ""

    def _option_key(self, value: T) -> Hashable:
        return next((o.label for o in self._options if o.value == value), ("other", str(value)))

    def _arguments(self) -> list[str]:
        letters = [] if self.letters else ["letters=False"]
        return [self._options_argument(), *letters, *super()._arguments()]

    def _options_argument(self) -> str:
        first = self._options[0].value
        if any(option.description for option in self._options):
            return repr({option.value: option.description for option in self._options})
        if isinstance(first, Enum) and self.options == tuple(type(first)):
            return type(first).__name__
        return repr(list(self.options))

    def _recorded_settings(self) -> dict[str, Any]:
        # Options are stored as a Result prints them, since they may be Enum members or objects.
        settings: dict[str, Any] = {"options": [as_text(option) for option in self.options]}
        if any(descriptions := [option.description for option in self._options]):
            settings["descriptions"] = descriptions
        if not self.letters:
            settings["letters"] = False
        return settings | self._settings()

    @classmethod
    def from_recording(cls, spec: Mapping[str, Any]) -> AnswerType[Any]:
        options = spec["options"]
        if "descriptions" in spec:
            options = dict(zip(options, spec["descriptions"], strict=True))
        settings = {key: spec[key] for key in ("letters", "rotate", "instruction") if key in spec}
        return cls(options, **settings)


class Choice(ListedOptions[T, T]):
    """Reads one of `options`: a list, an Enum, or a `{label: description}` mapping.

    The answer is the option itself: the list's item, the Enum's member or the mapping's label. The
    options are listed in the prompt, also after a custom `instruction`, and lettered unless there
    are more than 26 or they are letters themselves. A reply may give the letter or the words.
    `letters=False` lists them by name, and asks for the name.

    `rotate=True` shows the samples the options in different orders, so that a model which favours
    one position splits its vote. Each sample then needs a request of its own.
    """

    _setting_names = ("rotate",)

    def __init__(
        self,
        options: Iterable[T],
        *,
        letters: bool = True,
        rotate: bool = False,
        instruction: str | EllipsisType | None = ...,
    ) -> None:
        super().__init__(options, letters=letters, instruction=instruction)
        if rotate and not instruction:
            raise ConfigError(
                f"rotate=True cannot reorder the options with instruction={instruction!r}, which "
                "leaves them out of the prompt. Drop one of the two."
            )
        self.rotate = rotate
        self.option_count = len(self._options)
        self.labels = {option.label: option.value for option in self._options}
        self.wanted = (
            "the letter of the right option" if self._lettered else "one option, as it is listed"
        )

    def variants(self) -> Sequence[Choice[T]]:
        return self._rotated if self.rotate else (self,)

    @cached_property
    def _rotated(self) -> tuple[Choice[T], ...]:
        return tuple(map(self._reordered, _rotations(self._options)))

    def _reordered(self, options: tuple[Option, ...]) -> Choice[T]:
        form = copy.copy(self)
        vars(form).pop("_index", None)
        form._options, form.rotate = options, False
        form.labels = {option.label: option.value for option in options}
        return form

    def reply_schema(self, *, reasoning: bool, grounded: bool) -> Mapping[str, Any] | None:
        allowed = () if reasoning else self.allowed_replies(grounded=grounded)
        if not allowed or len(self._options) > _MOST_IN_SCHEMA:
            return None
        return {
            "type": "object",
            "properties": {"answer": {"type": "string", "enum": list(allowed)}},
            "required": ["answer"],
            "additionalProperties": False,
        }

    def allowed_replies(self, *, grounded: bool) -> tuple[str, ...]:
        # A user's own instruction or reader may expect more than the option.
        if self.instruction is not ... or not is_built_in(type(self)):
            return ()
        return (*self.labels, *([NOT_IN_CONTEXT] if grounded else []))

    def key(self, answer: T) -> Hashable:
        return self._option_key(answer)

    def read(self, text: str) -> T | None:
        if field := re.fullmatch(_ONE_FIELD, text):
            text = f'{{"answer":{field[1]}}}'
        number = read_choice(text, self._index)
        return None if number is None else self._options[number].value


def _checked_options(given: object, *, lettered: bool, owner: str) -> tuple[Option, ...]:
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


def _rotations(options: Sequence[Option]) -> list[tuple[Option, ...]]:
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
