"""Sorting one question's answers into classes of equal ones, without doing I/O.

`Grouping.add` is a generator. Where it needs a model or slow work it yields a step, and the Voter
carries that out (blocking or async, within the deadline, counted in `usage`) and sends back the
outcome.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from votive.sample import Caveat, T


@dataclass(frozen=True)
class Consult:
    """Put `prompt` to the judge at temperature 0. The outcome is its text, or None on failure."""

    prompt: str
    max_tokens: int | None = None


@dataclass(frozen=True)
class Compute:
    """Run blocking `work` off the event loop. The outcome is its value, or None if it raised or
    the deadline passed."""

    work: Callable[[], Any]


Steps = Generator[Consult | Compute, Any, list[int]]


class Grouping(Generic[T]):
    """Groups by key. Subclass it where equality needs more than a key."""

    def __init__(self, key: Callable[[T], Hashable]) -> None:
        self._key = key
        self._classes: dict[Hashable, int] = {}

    def add(self, answers: Sequence[T]) -> Steps:
        """The class number of each answer of a round. A number, once given, keeps its meaning."""
        yield from ()
        return [self._classes.setdefault(self._key(a), len(self._classes)) for a in answers]

    def warnings(self) -> Sequence[Caveat]:
        """What weakened the grouping. Asked once, when the vote has ended."""
        return ()
