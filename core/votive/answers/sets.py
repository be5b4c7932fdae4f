"""Define the base class of answer types whose answer is a set of labels or items."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

from votive.answers.base import AnswerType
from votive.sample import Sample, T


class SetAnswerType(AnswerType[list[T]]):
    """Each member has a vote of its own, so the answer need not be any one sample's."""

    @abstractmethod
    def member_key(self, member: T) -> Hashable:
        """Return a key that is equal for members that mean the same."""

    def combine(self, members: Sequence[T]) -> list[T]:
        """Build the answer from the members that won, which come in the order first named."""
        return list(members)

    def read_sample(self, sample: Sample[Any]) -> list[T] | None:
        # A list that was cut off would vote against the members that it never reached.
        return None if sample.cut_off else super().read_sample(sample)

    def gold_texts(self, golds: Sequence[str]) -> Sequence[str]:
        """Take several plain gold answers as the members of one set, and not as alternatives."""
        if len(golds) < 2 or any(gold.startswith("[") for gold in golds):
            return golds
        return [json.dumps(list(golds), ensure_ascii=False)]

    def key(self, answer: list[T]) -> Hashable:
        return frozenset(map(self.member_key, answer))
