"""Strategies for models of unequal worth: two votes with a weight for each, and the cascade.

Entropy selection trusts a model that is consistently wrong, and pooling lets weak models outvote a
strong one. A weighted vote therefore discounts the samples of weak models, but still pays for them.
A routed vote asks each model in proportion to its weight, and counts every answer once. That gives
nearly the same winner, and a stop rule can then end the vote after a few samples, most of them from
the best model. A cheap model that agrees with itself is mostly right, so a cascade pays a more
expensive one only for the questions on which it does not.
"""

from __future__ import annotations

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Self

from votive.confidence.weights import fit_routing, graded_shares, vote_weights
from votive.errors import ConfigError, FileError, VotiveError
from votive.result import Result
from votive.sample import Frozen, Usage
from votive.strategies.base import DEFAULT_TEMPERATURE, Order, Strategy, Verdict, Votes
from votive.strategies.stopping import (
    BetaPosterior,
    Lead,
    StopRule,
    check_settings,
    must_wait,
    out_of_reach,
    reason_to_stop,
)
from votive.support.checks import check_number
from votive.support.files import FilePath, load_json, save_json

FORMAT_VERSION = 1
_DEFAULT_STOP = Lead(3)


@dataclass(frozen=True)
class ModelWeights(Strategy):
    """A strategy that has a weight for each model. Only the ratios of the weights matter."""

    kind: ClassVar[str]
    """The strategy's name in a weights file."""

    weights: Mapping[str, float] = field(hash=False)
    samples: int = 16
    temperature: float = DEFAULT_TEMPERATURE
    stop: StopRule | None = None

    def __post_init__(self) -> None:
        check_settings(self)
        if not isinstance(self.weights, Mapping) or not all(
            isinstance(name, str) for name in self.weights
        ):
            raise ConfigError(
                f"weights must map each model's name to a number, not {self.weights!r:.80}. "
                f"{type(self).__name__}.fit(results, gold) finds them."
            )
        for name, weight in self.weights.items():
            check_number(f"The weight of {name!r}", weight)
        if not any(self.weights.values()):
            raise ConfigError("At least one model needs a weight above 0.")
        # Sorted floats, so that equal weights always have one description.
        weights = {name: float(self.weights[name]) for name in sorted(self.weights)}
        object.__setattr__(self, "weights", weights)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a file that `save` wrote. From another strategy's file, take only the weights."""
        saved = load_json(path, "weights", FORMAT_VERSION, _Saved)
        try:
            if saved.strategy != cls.kind:
                return cls(saved.weights)
            return cls(saved.weights, saved.samples, saved.temperature, _rule(saved.stop))
        except VotiveError as error:
            raise FileError(f"The weights file {os.fspath(path)!r} is damaged. {error}") from None

    def save(self, path: FilePath) -> None:
        """Write the weights and the other settings as JSON."""
        settings = vars(self) | {"stop": _saved_rule(self.stop), "strategy": self.kind}
        save_json(path, "weights", FORMAT_VERSION, _Saved.model_validate(settings))

    def stake(self, votes: Votes, model: int) -> float:
        weight = self.weights[votes.models[model]]
        heard = (self.weights[votes.models[ballot.model]] for ballot in votes.ballots)
        return weight / max(weight, *heard)

    def check(self, models: Sequence[str]) -> None:
        if missing := [name for name in models if name not in self.weights]:
            raise ConfigError(
                f"{type(self).__name__} has weights for {list(self.weights)}, but none for "
                f"{missing}. Use the same models, or fit the weights again."
            )
        if not any(self.weights[name] for name in models):
            raise ConfigError(f"All of {list(models)} have the weight 0, so none would be asked.")


def saved_kind(path: FilePath) -> str:
    """Return the `kind` of the strategy that wrote a weights file."""
    return load_json(path, "weights", FORMAT_VERSION, _Saved).strategy


class _Saved(Frozen):
    weights: dict[str, float]
    samples: int
    temperature: float
    stop: dict[str, int | float] | None
    strategy: str = "weighted"


def _saved_rule(stop: StopRule | None) -> dict[str, int | float] | None:
    if type(stop) is Lead:
        return {"lead": stop.k}
    if type(stop) is BetaPosterior:
        return {"beta": stop.level}
    if stop is not None:
        raise ConfigError(
            f"Only Lead and BetaPosterior can be saved, not {stop!r}. Save the weights without "
            "it, and add it after loading with dataclasses.replace(weights, stop=...)."
        )
    return None


def _rule(saved: dict[str, int | float] | None) -> StopRule | None:
    match saved:
        case None:
            return None
        case {"lead": k} if k % 1 == 0:
            return Lead(int(k))
        case {"beta": level}:
            return BetaPosterior(level)
    raise FileError(f"Its stop rule, {saved!r:.80}, is neither a lead nor a beta.")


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
        return cls(vote_weights(graded_shares(results, gold, same)), samples, temperature, stop)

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
        return _credited(_ranking(votes, weights)[0][0], votes, weights)

    def _scaled(self, votes: Votes) -> list[float]:
        """Return the weights, scaled so that the highest among the live models is 1."""
        weights = [self.weights[name] for name in votes.models]
        highest = max((weights[model] for model in votes.live), default=0) or max(weights)
        return [weight / highest for weight in weights]


def _credited(choice: int, votes: Votes, weights: Sequence[float]) -> Verdict:
    """Credit the heaviest model that gave the winning answer."""
    voters = (ballot.model for ballot in votes.ballots if ballot.choice == choice)
    return Verdict(choice, max(voters, key=weights.__getitem__))


def _ranking(votes: Votes, weights: Sequence[float]) -> list[tuple[int, float]]:
    """Return the classes with their total weights, the winner first."""
    totals: dict[int, float] = defaultdict(float)
    for ballot in votes.ballots:
        if ballot.choice is not None:
            totals[ballot.choice] += weights[ballot.model]
    rounded = ((choice, round(total, 9)) for choice, total in totals.items())
    return sorted(rounded, key=lambda entry: (-entry[1], -votes.counts[entry[0]]))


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
        """Break a tie by the weights."""
        weights = [self.weights[name] for name in votes.models]
        heaviest_first = (choice for choice, _ in _ranking(votes, weights))
        return _credited(max(heaviest_first, key=votes.counts.__getitem__), votes, weights)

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


Price = tuple[float, float]

_ESCALATE = "escalate"


@dataclass(frozen=True)
class Cascade(Strategy):
    """Asks the models in turn, cheapest first, for up to `samples` each, until a vote is clear.

    A model's vote is clear if one answer has at least `min_share` of its samples. The last model
    that gave a readable answer decides. With `stop`, a model's turn ends as soon as its vote is
    clear and meets the rule, or can no longer become clear.

    `prices` gives `Result.cost`: for each model, by name or in order, the price of a million input
    tokens and of a million output tokens.
    """

    asks_in_order = True

    samples: int = 8
    temperature: float = DEFAULT_TEMPERATURE
    stop: StopRule | None = None
    _: KW_ONLY
    min_share: float = 0.85
    # Not in the description: a new price changes no vote, so a calibration still holds.
    prices: Mapping[str, Price] | Sequence[Price] | None = field(
        default=None, repr=False, hash=False
    )

    def __post_init__(self) -> None:
        check_settings(self)
        check_number("min_share", self.min_share, most=1)
        if isinstance(self.prices, Mapping):
            prices = {name: _checked_price(price) for name, price in self.prices.items()}
            object.__setattr__(self, "prices", prices)
        elif self.prices is not None:
            listed = self.prices if isinstance(self.prices, list | tuple) else [self.prices]
            object.__setattr__(self, "prices", tuple(map(_checked_price, listed)))

    def check(self, models: Sequence[str]) -> None:
        if len(models) < 2:
            raise ConfigError(
                f"Cascade needs two or more models, cheapest first, and has {len(models)}. "
                "For one model use MajorityVote."
            )
        self._prices(models)

    def next_round(self, votes: Votes) -> list[Order] | str:
        current = votes.rounds[-1][0].model if votes.rounds else 0
        ahead = [model for model in votes.live if model >= current]
        remaining = sum(self.samples - votes.ordered(model) for model in ahead)
        for model in ahead:
            last = model == ahead[-1]
            ending = self._ending(votes, model, last=last)
            if ending == _ESCALATE:
                remaining -= self.samples - votes.ordered(model)
                continue
            if ending:
                return ending
            if out_of_reach(votes, remaining):
                return "unreachable"
            sizes = range(1, self.samples - votes.ordered(model) + 1)
            size = next(n for n in sizes if self._ending(votes, model, last=last, gain=n))
            return [Order(model, size, self.temperature)]
        return "models_down"

    def verdict(self, votes: Votes) -> Verdict:
        model = max(ballot.model for ballot in votes.ballots if ballot.choice is not None)
        return Verdict(_own_ranking(votes, model)[0][0], model)

    def stake(self, votes: Votes, model: int) -> float:
        """A model is missed only if an unclear vote would have gone on to it."""
        last = votes.ballots[-1].model
        (_, first), (_, second), *_ = *_own_ranking(votes, last), (None, 0), (None, 0)
        return float(model > last and not self._is_clear(first, second, votes.ordered(last)))

    def cost(self, models: Sequence[str], usage: Sequence[Usage]) -> float | None:
        prices = self._prices(models)
        if prices is None:
            return None
        return sum(
            (spent.input_tokens * price[0] + spent.output_tokens * price[1]) / 1e6
            for spent, price in zip(usage, prices, strict=True)
        )

    def _ending(self, votes: Votes, model: int, *, last: bool, gain: int = 0) -> str | None:
        """Return why a model's turn would end after `gain` more votes for its leader, or None."""
        (leader, first), (_, second), *_ = *_own_ranking(votes, model), (None, 0), (None, 0)
        first, drawn = first + gain, votes.ordered(model) + gain
        left = self.samples - drawn
        if not last and not self._is_clear(first + left, second, self.samples):
            return _ESCALATE
        if must_wait(votes, leader, gain):
            return None if left else "budget" if last else _ESCALATE
        if not left:
            return "budget" if last else "clear"
        if self.stop is None:
            return None
        met = self.stop.is_met(first, second)
        if last:
            return "stop_rule" if met else "decided" if first - second > left else None
        clear_anyway = self._is_clear(first, second + left, self.samples)
        return "clear" if clear_anyway or (met and self._is_clear(first, second, drawn)) else None

    def _is_clear(self, first: int, second: int, samples: int) -> bool:
        return first > second and first >= round(self.min_share * samples, 9)

    def _prices(self, models: Sequence[str]) -> Sequence[Price] | None:
        if isinstance(prices := self.prices, Mapping):
            prices = [prices[name] for name in models if name in prices]
        if prices is not None and len(prices) != len(models):
            raise ConfigError(
                f"prices must have one for each of {list(models)}, by name or in order, "
                f"but is {self.prices}."
            )
        return prices


def _own_ranking(votes: Votes, model: int) -> list[tuple[int, int]]:
    """Rank classes by one model's votes. Ties go by all models' votes, then by first appearance."""
    own = Counter(ballot.choice for ballot in votes.of(model))
    classes = [choice for choice in votes.counts if choice in own]
    classes.sort(key=lambda choice: (-own[choice], -votes.counts[choice]))
    return [(choice, own[choice]) for choice in classes]


def _checked_price(price: object) -> Price:
    if not isinstance(price, list | tuple) or len(price) != 2:
        raise ConfigError(
            "Each price must be a pair, (input, output) per million tokens, such as (0.4, 1.6), "
            f"not {price!r}."
        )
    return check_number("A price", price[0]), check_number("A price", price[1])
