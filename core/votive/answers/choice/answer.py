"""Define the answer types for one, or any number, of a fixed set of options."""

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

from votive.answers.base import NOT_IN_CONTEXT, AnswerType, SetAnswerType, is_built_in
from votive.answers.choice.mentions import Index, Option, strip_formatting
from votive.answers.choice.reader import read_choice
from votive.errors import ConfigError
from votive.parsing.final_answer import (
    final_answer,
    is_empty_list,
    json_entries,
    line_entries,
    list_text,
    split_at,
)
from votive.parsing.languages import pattern
from votive.parsing.markup import plain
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
        return settings | self._named_settings()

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


_LEAD_IN = r"""(?ix) \A (?:(?:the\ )?(?:correct\ |right\ )?(?:answers|options|choices|labels)
    (?:\ that\ apply)?(?:\ are)?:?\ )? (?:(?:both|only)\ )?"""
_ENDING = r"(?i) (?:only|appl(?:y|ies)|(?:is|are(?: both| all)?) (?:correct|right|true))\Z"
_LETTER_AND_WORDS = r"\(?([A-Z])(?:[.):] ?| [-–—] | (?=\())(.+)"
_ALL = r"(?i)all(?: of (?:them|these|the above)| (?:the )?options)?"
_MOST_COMMAS = 8


class MultiChoice(ListedOptions[list[T], T], SetAnswerType[T]):
    """Reads all of `options` that apply. The answer is a list of options, and may be empty.

    The options are given as for `Choice`. Each has its own vote, so one that a single sample adds
    does not sink the others. `Result.field_agreement` scores each option that was named.
    """

    @property
    def wanted(self) -> str:  # type: ignore[override]
        what = "the letters of all the options" if self._lettered else "all the listed options"
        return f'{what} that apply, separated by commas, or "none" if none does'

    def member_key(self, member: T) -> Hashable:
        return self._option_key(member)

    def combine(self, members: Sequence[T]) -> list[T]:
        return [option for option in self.options if option in members]

    def read(self, text: str) -> list[T] | None:
        if (listed := list_text(text)) is None:
            # An option such as "Unknown" looks like a refusal.
            marked = final_answer(text)
            only = None if marked and marked.withdrawn else marked.whole if marked else text
            chosen = _options_in([only], self._index) if only and len(only) < 200 else None
        else:
            chosen = self._chosen(listed)
            every = chosen is not None and len(chosen) == len(self._options)
            if every and "\n" in listed and final_answer(text) is None:
                return None  # it only repeats the list of options
        return None if chosen is None else [self._options[at].value for at in sorted(chosen)]

    def _chosen(self, listed: str) -> set[int] | None:
        index = self._index
        if (only := _exact(listed, index)) is not None:
            return {only}
        if is_empty_list(listed):
            return set()
        if re.fullmatch(_ALL, plain(listed)):
            return set(range(len(self._options)))
        if (entries := json_entries(listed)) is not None:
            return _options_in(entries, index)
        return _options_in(line_entries(listed) or (), index) or None


def _options_in(entries: Sequence[str], index: Index) -> set[int] | None:
    """Read entries that each name one or more options. Return None if any words are left over."""
    chosen: set[int] = set()
    for entry in entries:
        if (only := _exact(entry, index)) is not None:
            chosen.add(only)
            continue
        bare = re.sub(_ENDING, "", re.sub(_LEAD_IN, "", plain(entry)))
        parts = split_at(bare, ",;，、；،")
        if not parts:
            return None
        while parts:
            # An option's own text may hold commas.
            for count in range(1, min(len(parts), _MOST_COMMAS) + 1):
                if found := _joined(", ".join(parts[:count]), index):
                    break
            else:
                return None
            chosen |= found
            del parts[:count]
    return chosen


def _exact(words: str, index: Index) -> int | None:
    """Read words that are one option. "Billing, Refund" is two, whatever a third is called."""
    parts = split_at(words, ",;\n") if len(words) < 2000 else []
    several = len(parts) > 1 and all(index.whole(part) is not None for part in parts)
    return _one(words, index) if parts and not several else None


def _joined(words: str, index: Index) -> set[int] | None:
    """Read one option, several joined by "and", or a run of letters such as "ACD"."""
    if (only := _one(words, index)) is not None:
        return {only}
    letters = re.findall(r"[A-Z]", words) if re.fullmatch(r"(?:\(?[A-Z]\)? ?)++", words) else []
    in_order = letters and letters == sorted(set(letters))
    # "E" and "I" mean "and" in some languages, but in capitals they are letters.
    parts = letters if in_order else re.split(rf"(?![A-Z]\b){pattern('and')}|&", words)
    found = [_one(part.strip(), index) for part in parts if part.strip()]
    return None if None in found else {option for option in found if option is not None}


def _one(words: str, index: Index) -> int | None:
    """Read an option's letter, its words, or both if they agree."""
    both = re.fullmatch(_LETTER_AND_WORDS, strip_formatting(words))
    if both and both[1] in index.letters:
        named = index.whole(re.sub(r"\A\((.*)\)\Z", r"\1", both[2]))
        if named is not None:
            return named if named == index.letters[both[1]] else None
    return index.whole(words)
