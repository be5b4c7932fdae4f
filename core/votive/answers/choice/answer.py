"""Define the answer type for one of a fixed set of options."""

from __future__ import annotations

import copy
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from types import EllipsisType
from typing import Any

from votive.answers.base import NOT_IN_CONTEXT
from votive.answers.built_in import is_built_in
from votive.answers.choice.listing import ListedOptions
from votive.answers.choice.options import Option, rotations
from votive.answers.choice.reader import read_choice
from votive.errors import ConfigError
from votive.sample import T

# A server that enforces JSON but not the schema leaves the name of the field to the model.
_ONE_FIELD = r'\s*+\{\s*+"(?i:letter|option|choice|label)"\s*+:(\s*+"[^"\n]++")\s*+\}\s*+'
# Providers refuse a schema with many more values than this.
_MOST_IN_SCHEMA = 250


class Choice(ListedOptions[T, T]):
    """Reads one of `options`: a list, an Enum, or a `{label: description}` mapping.

    The answer is the option itself: the list's item, the Enum's member or the mapping's label. The
    options are listed in the prompt, also after a custom `instruction`, and lettered unless there
    are more than 26 or they are letters themselves. A reply may give the letter or the words.
    `letters=False` lists them by name, and asks for the name.

    `rotate=True` shows the samples the options in different orders, so that a model which favours
    one position splits its vote. Each sample then needs a request of its own.
    """

    rotate = False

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
        self.wanted = (
            "the letter of the right option" if self._lettered else "one option, as it is listed"
        )

    @property
    def option_count(self) -> int:
        return len(self._options)

    @property
    def labels(self) -> Mapping[str, T]:
        return {option.label: option.value for option in self._options}

    def variants(self) -> Sequence[Choice[T]]:
        return self._rotated if self.rotate else (self,)

    @cached_property
    def _rotated(self) -> tuple[Choice[T], ...]:
        return tuple(map(self._reordered, rotations(self._options)))

    def _reordered(self, options: tuple[Option, ...]) -> Choice[T]:
        form = copy.copy(self)
        vars(form).pop("_index", None)
        form._options, form.rotate = options, False
        return form

    def reply_schema(self, *, reasoning: bool, grounded: bool) -> Mapping[str, Any] | None:
        # A user's own instruction or reader may expect more than the option.
        own = self.instruction is not ... or not is_built_in(type(self))
        if reasoning or own or self.option_count > _MOST_IN_SCHEMA:
            return super().reply_schema(reasoning=reasoning, grounded=grounded)
        allowed = [*self.labels, *([NOT_IN_CONTEXT] if grounded else [])]
        return {
            "type": "object",
            "properties": {"answer": {"type": "string", "enum": allowed}},
            "required": ["answer"],
            "additionalProperties": False,
        }

    def allowed_replies(self, *, grounded: bool) -> tuple[str | Mapping[str, Any], ...]:
        if self.instruction is not ... or not is_built_in(type(self)):
            return super().allowed_replies(grounded=grounded)
        return (*self.labels, *([NOT_IN_CONTEXT] if grounded else []))

    def key(self, answer: T) -> Hashable:
        return self._option_key(answer)

    def read(self, text: str) -> T | None:
        if field := re.fullmatch(_ONE_FIELD, text):
            text = f'{{"answer":{field[1]}}}'
        number = read_choice(text, self._index)
        return None if number is None else self._options[number].value

    def _arguments(self) -> list[str]:
        return [*super()._arguments(), *(["rotate=True"] if self.rotate else [])]

    def _recorded_settings(self) -> dict[str, Any]:
        return super()._recorded_settings() | ({"rotate": True} if self.rotate else {})
