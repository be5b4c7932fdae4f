"""Defines a strategy: a pure function of the votes so far.

It keeps no state and does no I/O, so one strategy runs unchanged live, async, streamed and on a
recording, for any number of questions at once.
"""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from votive.result import Evidence
from votive.sample import Usage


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
    abstains_on_noise: bool = True
    """The leader is withheld if unreadable samples outnumber it, so a stop rule waits."""
    weights: Sequence[float] = ()
    """Each ballot's weight in the confidence, if some are copies: k copies weigh 1 / k each."""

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

    @property
    def silent(self) -> list[int]:
        """List the models that have dropped out, or that were asked and gave nothing."""
        models = range(len(self.models))
        return [m for m in models if m in self.down or (self.ordered(m) and not self.of(m))]

    def of(self, model: int) -> list[Ballot]:
        """List one model's ballots."""
        return list(self._by_model.get(model, ()))

    @cached_property
    def _by_model(self) -> dict[int, list[Ballot]]:
        grouped = defaultdict(list)
        for ballot in self.ballots:
            grouped[ballot.model].append(ballot)
        return grouped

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
    counts: Mapping[int, float] = votes.counts
    samples: float = len(votes.ballots)
    if votes.weights:
        pairs = list(zip(votes.ballots, votes.weights, strict=True))
        counts = {c: round(sum(w for b, w in pairs if b.choice == c), 9) for c in counts}
        samples = round(sum(votes.weights), 9)
    own, runner_up, samples = verdict.evidence or (
        counts.get(verdict.choice, 0),
        max((n for choice, n in counts.items() if choice != verdict.choice), default=0),
        samples,
    )
    return Evidence(votes=own, runner_up=runner_up, samples=samples)


class Strategy(ABC):
    """Decides what to sample next and which answer wins.

    To write one, subclass it, set `samples` and implement `next_round`.
    """

    samples: int
    """Limits the samples drawn from each model. The Voter enforces it."""
    asks_in_order = False
    """True if the order of the models matters, so that a calibration holds for that order alone."""

    @abstractmethod
    def next_round(self, votes: Votes) -> Sequence[Order] | str:
        """Return the next round's orders, or a string that says why the vote ends."""

    def verdict(self, votes: Votes) -> Verdict:
        """Return the winner so far. It is called only when some ballot is readable.

        By default the class with the most votes wins, and a tie goes to the one drawn first.
        """
        return Verdict(max(votes.counts, key=votes.counts.__getitem__))

    def stake(self, votes: Votes, model: int) -> float:
        """Return how much a model that is down is missed, where 1 is as much as the most asked.

        That many samples count against the confidence, as nothing shows that they would agree.
        """
        return 1.0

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
