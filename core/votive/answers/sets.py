"""The base class of answer types whose answer is a set of labels or items."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Sequence

from votive.answers.base import AnswerType
from votive.sample import T


class SetAnswerType(AnswerType[list[T]]):
    """Each member has a vote of its own, so the answer need not be any one sample's."""

    @abstractmethod
    def member_key(self, member: T) -> Hashable:
        """Return a key that is equal for members that mean the same."""

    def combine(self, members: Sequence[T]) -> list[T]:
        """Build the answer from the members that won, which come in the order first named."""
        return list(members)

    def key(self, answer: list[T]) -> Hashable:
        return frozenset(map(self.member_key, answer))
