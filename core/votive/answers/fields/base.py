"""Define the base class of answer types whose answer is an object with fields."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from votive.answers.base import AnswerType
from votive.sample import T

if TYPE_CHECKING:
    from votive.answers.fields.comparison import Compared

Path = tuple[str, ...]

OTHERS = "*"
"""The key of `compare` that stands for every top-level field that has no entry of its own."""


class ObjectAnswerType(AnswerType[T]):
    """Some fields may be left out of the vote, and the Result then names them."""

    @abstractmethod
    def compared(self, answer: T) -> Compared:
        """Reduce an answer to its key, and report what the key leaves out."""
