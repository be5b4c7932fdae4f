"""What a strategy sees: who voted for which class, and nothing of the text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple


class Ballot(NamedTuple):
    """One sample's vote."""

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
    """One question so far. Ballots stand in the order of request: round, model, position."""

    models: tuple[str, ...]
    ballots: tuple[Ballot, ...] = ()
    rounds: tuple[tuple[Order, ...], ...] = ()
    """What was ordered. An ordered sample without a ballot was lost to a failed request."""
    options: int | None = None
    """How many classes are possible; None for open answers."""
    down: frozenset[int] = frozenset()
    """Models that have dropped out. Orders to them are not sent."""
    scorable: frozenset[int] = frozenset()
    """Models that may be given a scored order."""
    confident: Callable[[int, int, int], bool] | None = None
    """Whether (votes, runner-up's votes, samples) meets `min_confidence`, if one is set."""
    waits: bool = True
    """Whether a stop rule waits for `confident`. It must not where a calibration was fitted on
    votes that did not wait: the late answers would be wrong more often than promised."""

    @cached_property
    def counts(self) -> Counter[int]:
        """Votes per class, over all models, in order of first appearance."""
        return Counter(b.choice for b in self.ballots if b.choice is not None)

    @cached_property
    def top_two(self) -> tuple[int, int]:
        """The votes of the leading class and of the next."""
        first, second, *_ = *sorted(self.counts.values(), reverse=True), 0, 0
        return first, second

    @property
    def margin(self) -> float:
        """The first-second distance: the lead as a share of all samples."""
        first, second = self.top_two
        return (first - second) / len(self.ballots) if self.ballots else 0.0

    @property
    def live(self) -> list[int]:
        """The models that have not dropped out."""
        return [model for model in range(len(self.models)) if model not in self.down]

    def of(self, model: int) -> list[Ballot]:
        return [ballot for ballot in self.ballots if ballot.model == model]

    def ordered(self, model: int) -> int:
        """How much of its budget a model has used, lost samples included."""
        return self._ordered[model]

    @cached_property
    def _ordered(self) -> list[int]:
        totals = [0] * len(self.models)
        for orders in self.rounds:
            for order in orders:
                if not order.scored:
                    totals[order.model] += order.n
        return totals
