"""Defines a strategy: a pure function of the votes so far.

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
    """Names the winning class, and the model to credit (by default, the first that gave it)."""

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
    """Decides what to sample next and which answer wins.

    To write one, subclass it, set `samples` and implement `next_round`.
    """

    samples: int
    """Limits the samples drawn from each model. The Voter enforces it."""

    @abstractmethod
    def next_round(self, votes: Votes) -> Sequence[Order] | str:
        """Return the next round's orders, or a string that says why the vote ends."""

    def verdict(self, votes: Votes) -> Verdict:
        """Return the winner so far. It is called only when some ballot is readable.

        By default the class with the most votes wins, and a tie goes to the one drawn first.
        """
        return Verdict(max(votes.counts, key=votes.counts.__getitem__))

    def check(self, models: Sequence[str]) -> None:
        """Raise ConfigError if this strategy cannot work with these models."""

    def budget(self, models: int) -> int:
        """Return the maximum number of samples for one question across `models` models."""
        return self.samples * models

    def cost(self, models: Sequence[str], usage: Sequence[Usage]) -> float | None:
        """Return the total cost of `usage`, or None if the strategy has no prices."""
        return None

    def describe(self) -> str:
        """Return the strategy's name and settings, as they appear in `Result.strategy`.

        Settings at their default are left out, so that stored descriptions stay equal when a later
        release adds one.
        """
        if not dataclasses.is_dataclass(self):
            return f"{type(self).__name__}(samples={self.samples})"
        settings = (
            f"{field.name}={value!r}"
            for field in dataclasses.fields(self)
            for value in [_normalised(field.default, getattr(self, field.name))]
            if field.repr and (field.name == "samples" or value != field.default)
        )
        return f"{type(self).__name__}({', '.join(settings)})"


def _normalised(default: object, value: object) -> object:
    """Convert `value` to the type of `default`, so that 1 and 1.0 give the same description."""
    match default, value:
        case float(), int() | float():
            return float(value)
        case (first, *_), list() | tuple():
            return tuple(_normalised(first, item) for item in value)
    return value
