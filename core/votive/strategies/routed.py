"""A routed vote uses weights to choose which model is asked, and counts every answer once.

A weighted vote pays for the samples of weak models and then discounts them. Asking each model in
proportion to its weight gives nearly the same winner, and a stop rule can then end the vote after a
few samples, most of them from the best model.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from votive.confidence.weights import fit_routing
from votive.result import Result
from votive.strategies.base import DEFAULT_TEMPERATURE, Order, Verdict, Votes
from votive.strategies.model_weights import ModelWeights
from votive.strategies.stopping import Lead, StopRule, reason_to_stop

_DEFAULT_STOP = Lead(3)


@dataclass(frozen=True)
class RoutedVote(ModelWeights):
    """Draws up to `samples` from all models together, and picks the most common answer.

    Each sample goes to the model with the largest `weight / (its samples so far + 0.5)`. A model
    of weight 0 is not asked. Where prices are known, the cheaper of two models with the same
    weight is asked more.
    """

    kind = "routed"

    samples: int = 24
    stop: StopRule | None = _DEFAULT_STOP

    @classmethod
    def fit(
        cls,
        results: Iterable[Result[Any]],
        gold: Iterable[Any] | None = None,
        *,
        same: Callable[[Any, Any], bool] | None = None,
        samples: int = 24,
        temperature: float = DEFAULT_TEMPERATURE,
        stop: StopRule | None = _DEFAULT_STOP,
    ) -> RoutedVote:
        """Fit on Results in which every model was asked, as `WeightedVote.fit` does.

        Without `gold`, a model is rated by how often two of its samples agree. That overrates a
        model that repeats its mistakes. Where the Results have costs, a model loses weight to a
        cheaper one that is as good.
        """
        return cls(fit_routing(results, gold, same), samples, temperature, stop)

    def budget(self, models: int) -> int:
        return self.samples

    def next_round(self, votes: Votes) -> list[Order] | str:
        weights = self._live_weights(votes)
        if not weights:
            return "models_down"
        asked = Counter({model: votes.ordered(model) for model in weights})
        # What a model that has dropped out never delivered is asked of the others.
        remaining = self.samples - asked.total() - sum(b.model not in asked for b in votes.ballots)
        if reason := reason_to_stop(self.stop, votes, remaining):
            return reason
        sizes = range(1, remaining + 1)
        size = next(n for n in sizes if reason_to_stop(self.stop, votes, remaining, gain=n))
        chosen: Counter[int] = Counter()
        for _ in range(size):
            chosen[max(weights, key=lambda m: weights[m] / (asked[m] + chosen[m] + 0.5))] += 1
        return [Order(model, chosen[model], self.temperature) for model in sorted(chosen)]

    def verdict(self, votes: Votes) -> Verdict:
        """Break a tie by the weights, and credit the heaviest model that gave the answer."""
        weights = [self.weights[name] for name in votes.models]

        def voters(choice: int) -> list[int]:
            return [ballot.model for ballot in votes.ballots if ballot.choice == choice]

        tied = (choice for choice, count in votes.counts.items() if count == votes.top_two[0])
        choice = max(tied, key=lambda each: round(sum(weights[m] for m in voters(each)), 9))
        return Verdict(choice, max(voters(choice), key=weights.__getitem__))

    def _live_weights(self, votes: Votes) -> dict[int, float]:
        """Return the weights of the models to ask. Equal ones are divided by relative price."""
        given = {m: weight for m in votes.live if (weight := self.weights[votes.models[m]])}
        if votes.prices is None or len(set(given.values())) == len(given):
            return given
        prices = votes.prices()
        weights = dict(given)
        for model, weight in given.items():
            if price := prices[model]:
                equals = (prices[other] for other in given if given[other] == weight)
                cheapest = min(each for each in equals if each is not None)
                weights[model] = weight * cheapest / price
        return weights
