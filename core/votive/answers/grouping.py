"""Sort one question's answers into classes of equal answers, without doing I/O.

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
    """Asks the engine to send `prompt` to the judge model at temperature 0.

    The engine sends back the reply's text, or None if the request failed.
    """

    prompt: str
    max_tokens: int | None = None


@dataclass(frozen=True)
class Compute:
    """Asks the engine to run blocking `work` off the event loop.

    The engine sends back its return value, or None if it raised or the deadline passed.
    """

    work: Callable[[], Any]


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
