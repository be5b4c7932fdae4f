"""What a strategy is: a pure function of the votes so far.

It keeps no state and does no I/O, so one strategy runs unchanged live, async, streamed and on a
recording, for any number of questions at once.
"""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from votive.result import Evidence
from votive.sample import Usage
from votive.strategies.votes import Order, Votes

DEFAULT_TEMPERATURE = 0.7
MAX_SAMPLES = 10_000


class Verdict(NamedTuple):
    """The winning class, and the model to credit (by default, the first that gave it)."""

    choice: int
    model: int | None = None
    evidence: Evidence | tuple[float, float, float] | None = None
    """Replaces the ballot counts in the confidence. A tuple is (votes, runner_up, samples)."""


def evidence_for(verdict: Verdict, votes: Votes) -> Evidence:
    """Return the verdict's own evidence if it has any, or else count the ballots."""
    if isinstance(verdict.evidence, Evidence):
        return verdict.evidence
    own, runner_up, samples = verdict.evidence or (
        votes.counts[verdict.choice],
        max((n for choice, n in votes.counts.items() if choice != verdict.choice), default=0),
        len(votes.ballots),
    )
    return Evidence(votes=own, runner_up=runner_up, samples=samples)


class Strategy(ABC):
    """Subclass it, set `samples` and write `next_round`."""

    samples: int
    """The most that it draws from one model. The Voter holds it to that."""

    @abstractmethod
    def next_round(self, votes: Votes) -> Sequence[Order] | str:
        """The next round's orders, or a word that says why the vote ends."""

    def verdict(self, votes: Votes) -> Verdict:
        """The winner so far. Called only when some ballot is readable.

        By default the class with the most votes; of tied ones, that which was drawn first.
        """
        return Verdict(max(votes.counts, key=votes.counts.__getitem__))

    def check(self, models: Sequence[str]) -> None:
        """Raise ConfigError if this strategy cannot work with these models."""

    def budget(self, models: int) -> int:
        """The most samples that one question can take from so many models."""
        return self.samples * models

    def cost(self, models: Sequence[str], usage: Sequence[Usage]) -> float | None:
        """The price of what each model spent, if the strategy knows prices."""
        return None

    def describe(self) -> str:
        """Its name and settings, as `Result.strategy` gives them.

        Settings at their default are left out, so that stored descriptions stay equal when a later
        release adds one.
        """
        if not dataclasses.is_dataclass(self):
            return f"{type(self).__name__}(samples={self.samples})"
        settings = (
            f"{field.name}={value!r}"
            for field in dataclasses.fields(self)
            for value in [_spelled_like(field.default, getattr(self, field.name))]
            if field.repr and (field.name == "samples" or value != field.default)
        )
        return f"{type(self).__name__}({', '.join(settings)})"


def _spelled_like(default: object, value: object) -> object:
    """One spelling for equal settings: 1 for 1.0, or a list for a tuple, is no other strategy."""
    match default, value:
        case float(), int() | float():
            return float(value)
        case (first, *_), list() | tuple():
            return tuple(_spelled_like(first, item) for item in value)
    return value
