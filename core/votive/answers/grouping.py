"""Sort one question's answers into classes of equal answers, without doing I/O.

`Grouping.add` is a generator. Where it needs a model or slow work it yields a step for the engine.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Sequence
from typing import Any, Generic

from votive.judging import Compute, Consult
from votive.sample import Caveat, T

Steps = Generator[Consult | Compute, Any, list[int]]


class Grouping(Generic[T]):
    """Groups by key. Subclass it where equality needs more than a key."""

    def __init__(self, key: Callable[[T], Hashable]) -> None:
        self._key = key
        self._classes: dict[Hashable, int] = {}

    def add(self, answers: Sequence[T]) -> Steps:
        """Return the class number of each answer in a round. Numbers are stable across rounds."""
        yield from ()
        return [self._classes.setdefault(self._key(a), len(self._classes)) for a in answers]

    def warnings(self) -> Sequence[Caveat]:
        """Return warnings about the grouping's accuracy. It is called once, after the vote."""
        return ()
