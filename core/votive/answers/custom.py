"""Build an answer type from a plain function."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from types import EllipsisType
from typing import Any

from votive.answers.base import AnswerType, hashable
from votive.errors import ConfigError
from votive.parsing.final_answer import final_answer, is_refusal
from votive.parsing.markup import plain
from votive.parsing.refusals import hedges
from votive.parsing.thinking import visible
from votive.sample import T


class Custom(AnswerType[T]):
    """`fn` turns the final answer's words into a value, as in `Custom(date.fromisoformat)`.

    It gets the marked words without markdown, or the whole reply if there is no marker or
    `whole_reply` is set; never a reasoning block. If it returns None or raises ValueError, the
    reply is unreadable. Equal values are one candidate, lists and dicts included; with `key`, those
    with equal `key(value)`. `wanted` tells the model what to give, such as "a date as YYYY-MM-DD".
    """

    def __init__(
        self,
        fn: Callable[[str], T | None],
        *,
        wanted: str | None = None,
        key: Callable[[T], object] | None = None,
        whole_reply: bool = False,
        instruction: str | EllipsisType | None = ...,
    ) -> None:
        super().__init__(instruction=instruction)
        if not callable(fn):
            raise ConfigError(f"Custom needs a function from text to a value, not {fn!r:.80}.")
        if key is not None and not callable(key):
            raise ConfigError(f"key must be a function of the answer, not {key!r:.80}.")
        if wanted is not None:
            if not isinstance(wanted, str) or not wanted.strip():
                raise ConfigError(f'wanted must be words such as "a date", not {wanted!r:.80}.')
            self.wanted = wanted
        self._fn = fn
        self._key = key
        self._whole_reply = whole_reply

    def _arguments(self) -> list[str]:
        arguments = [_name(self._fn)]
        if self.wanted != AnswerType.wanted:
            arguments.append(f"wanted={self.wanted!r}")
        if self._key is not None:
            arguments.append(f"key={_name(self._key)}")
        if self._whole_reply:
            arguments.append("whole_reply=True")
        return arguments

    def read(self, text: str) -> T | None:
        words = visible(text)
        if not self._whole_reply:
            marked = final_answer(words)
            if not marked.firm if marked else is_refusal(words) or hedges(words):
                return None
            words = plain(marked.whole if marked else words)
        try:
            return self._fn(words) if words else None
        except (ValueError, ArithmeticError):  # Decimal and Fraction raise the second
            return None

    def key(self, answer: T) -> Hashable:
        return hashable(answer if self._key is None else self._key(answer))

    @classmethod
    def from_recording(cls, spec: Mapping[str, Any]) -> None:
        """Return None, because a recording does not store the user's function."""
        return


def _name(fn: object) -> str:
    """Name a function without its memory address, so that the name is the same in every run."""
    return str(getattr(fn, "__qualname__", type(fn).__qualname__))
