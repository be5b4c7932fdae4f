"""Define what the answer types that list options in the prompt have in common."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from enum import Enum
from functools import cached_property
from types import EllipsisType
from typing import Any, Generic, TypeVar

from votive.answers.base import AnswerType
from votive.answers.choice.mentions import Index
from votive.answers.choice.options import checked_options
from votive.result import as_text
from votive.sample import T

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
        self._options = checked_options(options, lettered=letters, owner=type(self).__name__)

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
        return [self._options_argument(), *([] if self.letters else ["letters=False"])]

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
        return settings

    @classmethod
    def from_recording(cls, spec: Mapping[str, Any]) -> AnswerType[Any]:
        options = spec["options"]
        if "descriptions" in spec:
            options = dict(zip(options, spec["descriptions"], strict=True))
        settings = {key: spec[key] for key in ("letters", "rotate", "instruction") if key in spec}
        return cls(options, **settings)
