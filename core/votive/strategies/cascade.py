"""A cascade asks cheap models first.

A cheap model that agrees with itself is mostly right, so a more expensive one is paid only for the
questions on which it does not.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from votive.errors import ConfigError
from votive.sample import Usage
from votive.strategies.base import DEFAULT_TEMPERATURE, Order, Strategy, Verdict, Votes
from votive.strategies.stopping import StopRule, check_settings, must_wait, out_of_reach
from votive.support.checks import check_number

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
            prices = {name: _checked(price) for name, price in self.prices.items()}
            object.__setattr__(self, "prices", prices)
        elif isinstance(self.prices, list | tuple):
            object.__setattr__(self, "prices", tuple(map(_checked, self.prices)))
        elif self.prices is not None:
            raise ConfigError(
                f"prices must be a list or a dict of (input, output) pairs, not {self.prices!r}."
            )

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
        return Verdict(_ranking(votes, model)[0][0], model)

    def stake(self, votes: Votes, model: int) -> float:
        """A model is missed only if an unclear vote would have gone on to it."""
        last = votes.ballots[-1].model
        (_, first), (_, second), *_ = *_ranking(votes, last), (None, 0), (None, 0)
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
        (leader, first), (_, second), *_ = *_ranking(votes, model), (None, 0), (None, 0)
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
        if isinstance(self.prices, Mapping):
            if missing := [name for name in models if name not in self.prices]:
                raise ConfigError(
                    f"prices names {list(self.prices)}, but not {missing}. Add those, or give "
                    "a list of prices in the models' order."
                )
            return [self.prices[name] for name in models]
        if self.prices is not None and len(self.prices) != len(models):
            raise ConfigError(
                f"There are {len(models)} models but {len(self.prices)} prices. Give one each."
            )
        return self.prices


def _ranking(votes: Votes, model: int) -> list[tuple[int, int]]:
    """Rank classes by one model's votes. Ties go by all models' votes, then by first appearance."""
    own = Counter(ballot.choice for ballot in votes.of(model))
    classes = [choice for choice in votes.counts if choice in own]
    classes.sort(key=lambda choice: (-own[choice], -votes.counts[choice]))
    return [(choice, own[choice]) for choice in classes]


def _checked(price: object) -> Price:
    if not isinstance(price, list | tuple) or len(price) != 2:
        raise ConfigError(
            "Each price must be a pair, (input, output) per million tokens, such as (0.4, 1.6), "
            f"not {price!r}."
        )
    return check_number("A price", price[0]), check_number("A price", price[1])
