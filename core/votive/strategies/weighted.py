"""A weighted vote learns from labels how far to trust each model.

Entropy selection trusts a model that is consistently wrong, and pooling lets weak models outvote a
strong one.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from votive.confidence.weights import fit_weights
from votive.result import Result
from votive.strategies.base import DEFAULT_TEMPERATURE, Order, Verdict, Votes
from votive.strategies.model_weights import ModelWeights
from votive.strategies.stopping import StopRule, must_wait, out_of_reach


@dataclass(frozen=True)
class WeightedVote(ModelWeights):
    """Draws up to `samples` from each model, and picks the answer with the most weight.

    `weights` maps each model's name to the weight of one of its samples, and only their ratios
    matter. A model of weight 0 is not asked. Equal totals go to the answer with the most votes,
    then to that drawn first. `stop` counts a sample of the top-weighted model as one vote.
    """

    kind = "weighted"

    @classmethod
    def fit(
        cls,
        results: Iterable[Result[Any]],
        gold: Iterable[Any],
        *,
        same: Callable[[Any, Any], bool] | None = None,
        samples: int = 16,
        temperature: float = DEFAULT_TEMPERATURE,
        stop: StopRule | None = None,
    ) -> WeightedVote:
        """Fit on Results in which every model was asked, and each question's right answer.

        An answer is right if it equals the gold one, or reads the same as `Text()`. For other
        ways to compare, give `same(answer, gold)`.
        """
        return cls(fit_weights(results, gold, same), samples, temperature, stop)

    def budget(self, models: int) -> int:
        return self.samples * min(models, sum(map(bool, self.weights.values())))

    def next_round(self, votes: Votes) -> list[Order] | str:
        weights = self._scaled(votes)
        left = {m: self.samples - votes.ordered(m) for m in votes.live if weights[m]}
        left = {model: count for model, count in left.items() if count}
        if not left:
            return "budget"
        if (stop := self.stop) is None:
            return [Order(model, count, self.temperature) for model, count in left.items()]
        if out_of_reach(votes, sum(left.values())):
            return "unreachable"
        (leader, first), (_, second), *_ = *_ranking(votes, weights), (None, 0.0), (None, 0.0)

        def ending(size: int) -> str | None:
            """Return why the vote would end if each model gave the leader `size` more votes."""
            gains = {model: min(size, count) for model, count in left.items()}
            if gains == left:
                return "budget"
            if must_wait(votes, leader, sum(gains.values())):
                return None
            total = round(first + sum(weights[m] * gains[m] for m in left), 9)
            if stop.is_met(math.floor(total), math.ceil(second)):
                return "stop_rule"
            unspent = sum(weights[m] * (left[m] - gains[m]) for m in left)
            return "decided" if round(total - second - unspent, 9) > 0 else None

        if reason := ending(0):
            return reason
        size = next(filter(ending, range(1, self.samples + 1)))
        return [Order(model, min(size, count), self.temperature) for model, count in left.items()]

    def verdict(self, votes: Votes) -> Verdict:
        weights = self._scaled(votes)
        choice = _ranking(votes, weights)[0][0]
        voters = (ballot.model for ballot in votes.ballots if ballot.choice == choice)
        return Verdict(choice, max(voters, key=weights.__getitem__))

    def _scaled(self, votes: Votes) -> list[float]:
        """Return the weights, scaled so that the highest among the live models is 1."""
        weights = [self.weights[name] for name in votes.models]
        highest = max((weights[model] for model in votes.live), default=0) or max(weights)
        return [weight / highest for weight in weights]


def _ranking(votes: Votes, weights: Sequence[float]) -> list[tuple[int, float]]:
    """Return the classes with their total weights, the winner first."""
    totals: dict[int, float] = defaultdict(float)
    for ballot in votes.ballots:
        if ballot.choice is not None:
            totals[ballot.choice] += weights[ballot.model]
    rounded = ((choice, round(total, 9)) for choice, total in totals.items())
    return sorted(rounded, key=lambda entry: (-entry[1], -votes.counts[entry[0]]))
