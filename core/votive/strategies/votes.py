"""Defines a strategy's input: which model voted for which class, without any text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple


class Ballot(NamedTuple):
    """Records one sample's vote."""

    model: int
    """An index into `Votes.models`."""
    choice: int | None
    """The class of its answer; None if it was unreadable."""
    round: int = 1
    tokens: int | None = None
    probabilities: Mapping[int, float] | None = None
    """For a scored order: the probability of each class."""


class Order(NamedTuple):
    """Draw `n` samples from a model; or, if `scored`, get its option probabilities."""

    model: int
    n: int
    temperature: float
    scored: bool = False


@dataclass(frozen=True)
class Votes:
    """Holds one question's ballots so far, in request order: by round, model and position."""

    models: tuple[str, ...]
    ballots: tuple[Ballot, ...] = ()
    rounds: tuple[tuple[Order, ...], ...] = ()
    """Lists each round's orders. An ordered sample with no ballot was lost to a failed request."""
    options: int | None = None
    """Counts the possible classes. It is None for open answers."""
    down: frozenset[int] = frozenset()
    """Models that have dropped out. Orders to them are not sent."""
    scorable: frozenset[int] = frozenset()
    """Models that may be given a scored order."""
    confident: Callable[[int, int, int], bool] | None = None
    """Tests whether (votes, runner_up, samples) meets `min_confidence`, if one is set."""
    waits: bool = True
    """Makes a stop rule wait for `confident`. It must be False if a calibration was fitted on
    votes that did not wait: the late answers would be wrong more often than promised."""
    prices: Callable[[], Sequence[float | None]] | None = None
    """Gives each model's price for a request of a typical size, or None where it is unknown."""

    @cached_property
    def counts(self) -> Counter[int]:
        """Count the votes per class over all models, in order of first appearance."""
        return Counter(b.choice for b in self.ballots if b.choice is not None)

    @cached_property
    def top_two(self) -> tuple[int, int]:
        """Return the vote counts of the leading class and the runner-up."""
        first, second, *_ = *sorted(self.counts.values(), reverse=True), 0, 0
        return first, second

    @property
    def margin(self) -> float:
        """Return the lead over the runner-up as a share of all samples."""
        first, second = self.top_two
        return (first - second) / len(self.ballots) if self.ballots else 0.0

    @property
    def live(self) -> list[int]:
        """List the models that have not dropped out."""
        return [model for model in range(len(self.models)) if model not in self.down]

    def of(self, model: int) -> list[Ballot]:
        """List one model's ballots."""
        return [ballot for ballot in self.ballots if ballot.model == model]

    def ordered(self, model: int) -> int:
        """Return how many samples were requested from a model, including lost ones."""
        return self._ordered[model]

    @cached_property
    def _ordered(self) -> list[int]:
        totals = [0] * len(self.models)
        for orders in self.rounds:
            for order in orders:
                if not order.scored:
                    totals[order.model] += order.n
        return totals
