"""Define the answer type for a fixed set of options."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from enum import Enum
from functools import cached_property
from types import EllipsisType
from typing import Any

from votive.answers.base import AnswerType
from votive.answers.choice.mentions import Index
from votive.answers.choice.options import checked_options
from votive.answers.choice.reader import read_choice
from votive.result import Candidate
from votive.sample import T


class Choice(AnswerType[T]):
    """Reads one of `options`: a list, an Enum, or a `{label: description}` mapping.

    The answer is the option itself: the list's item, the Enum's member or the mapping's label. The
    options are listed in the prompt, also after a custom `instruction`, and lettered unless there
    are more than 26 or they are letters themselves. A reply may give the letter or the words.
    `letters=False` lists them by name, and asks for the name.
    """

    def __init__(
        self,
        options: Iterable[T],
        *,
        letters: bool = True,
        instruction: str | EllipsisType | None = ...,
    ) -> None:
        super().__init__(instruction=instruction)
        self.letters = letters
        self._options = checked_options(options, lettered=letters)
        lettered = any(option.label != option.name for option in self._options)
        self.wanted = (
            "the letter of the right option" if lettered else "one option, as it is listed"
        )

    @cached_property
    def _index(self) -> Index:
        return Index(self._options)

    @property
    def options(self) -> tuple[T, ...]:
        return tuple(option.value for option in self._options)

    @property
    def option_count(self) -> int:
        return len(self._options)

    @property
    def labels(self) -> Mapping[str, T]:
        return {option.label: option.value for option in self._options}

    def _arguments(self) -> list[str]:
        return [self._options_argument(), *([] if self.letters else ["letters=False"])]

    def _options_argument(self) -> str:
        first = self._options[0].value
        if any(option.description for option in self._options):
            return repr({option.value: option.description for option in self._options})
        if isinstance(first, Enum) and self.options == tuple(type(first)):
            return type(first).__name__
        return repr(list(self.options))

    def instruct(self, *, reasoning: bool, grounded: bool) -> str:
        request = super().instruct(reasoning=reasoning, grounded=grounded)
        listing = "\n".join(option.line for option in self._options)
        return f"Options:\n{listing}\n\n{request}" if request else ""

    def key(self, answer: T) -> Hashable:
        return next((o.label for o in self._options if o.value == answer), ("other", str(answer)))

    def read(self, text: str) -> T | None:
        number = read_choice(text, self._index)
        return None if number is None else self._options[number].value

    def _recorded_settings(self) -> dict[str, Any]:
        # Options are stored as a Result prints them, since they may be Enum members or objects.
        names = [str(Candidate(answer=option, votes=0)) for option in self.options]
        settings: dict[str, Any] = {"options": names}
        if any(descriptions := [option.description for option in self._options]):
            settings["descriptions"] = descriptions
        if not self.letters:
            settings["letters"] = False
        return settings

    @classmethod
    def from_recording(cls, spec: Mapping[str, Any]) -> Choice[Any]:
        options = spec["options"]
        if "descriptions" in spec:
            options = dict(zip(options, spec["descriptions"], strict=True))
        letters, instruction = spec.get("letters", True), spec.get("instruction", ...)
        return cls(options, letters=letters, instruction=instruction)
