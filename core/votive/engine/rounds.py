"""Step through a strategy's rounds. Live votes and the analysis of recordings share this loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from votive.errors import ConfigError
from votive.strategies.base import Strategy
from votive.strategies.votes import Ballot, Order, Votes

# A model is asked no more once it has given this many samples, and none was readable.
_UNREAD_TO_GIVE_UP = 5


class Rounds:
    """Iterate to get each round's orders, and answer each with `count`.

    The iteration ends when `stop_reason` is set, by the strategy or by the caller. `split` gives
    the decisions of a vote that has several; the vote goes on while any of them is open.
    """

    def __init__(
        self,
        strategy: Strategy,
        votes: Votes,
        split: Callable[[Votes], Sequence[Votes]] | None = None,
    ) -> None:
        self._split = split
        self._strategy = strategy
        self.votes = votes
        self.stop_reason: str | None = None

    def __iter__(self) -> Iterator[tuple[Order, ...]]:
        while self.stop_reason is None:
            if isinstance(plan := self._plan(), str):
                self.stop_reason = plan
            else:
                yield plan

    def count(
        self,
        orders: tuple[Order, ...],
        ballots: Iterable[Ballot],
        down: frozenset[int] = frozenset(),
    ) -> None:
        """Add a finished round. `down` holds all the models that have dropped out so far."""
        votes = self.votes
        self.votes = replace(
            votes, ballots=(*votes.ballots, *ballots), rounds=(*votes.rounds, orders), down=down
        )

    def _plan(self) -> tuple[Order, ...] | str:
        votes = self.votes
        plan = self._plan_for(votes)
        if isinstance(plan, str) or not (unread := _unread_models(votes) - votes.down):
            return plan
        plan = self._plan_for(replace(votes, down=votes.down | unread))
        return "unreadable_round" if plan == "models_down" else plan

    def _plan_for(self, votes: Votes) -> tuple[Order, ...] | str:
        if not votes.live:
            return "models_down"
        if self._split is None:
            return self._checked(votes)
        plans = [self._checked(decision) for decision in self._split(votes)]
        if "unreachable" in plans:
            return "unreachable"
        if rounds := [plan for plan in plans if not isinstance(plan, str)]:
            return max(rounds, key=lambda orders: sum(order.n for order in orders))
        return plans[-1]

    def _checked(self, votes: Votes) -> tuple[Order, ...] | str:
        """Ask the strategy for a round, and hold it to its budget."""
        strategy, live = self._strategy, votes.live
        if isinstance(plan := strategy.next_round(votes), str):
            return plan
        orders = tuple(order for order in plan if order.n > 0 and order.model not in votes.down)
        for model in {order.model for order in orders}:
            wanted = sum(o.n for o in orders if o.model == model and not o.scored)
            if model not in live or votes.ordered(model) + wanted > strategy.samples:
                raise ConfigError(
                    f"{strategy.describe()} ordered {orders}, which is past its budget "
                    f"or names none of the {len(votes.models)} models."
                )
        return orders or "budget"


def _unread_models(votes: Votes) -> set[int]:
    if len(votes.ballots) - votes.counts.total() < _UNREAD_TO_GIVE_UP:
        return set()
    return {
        model
        for model in range(len(votes.models))
        if len(ballots := votes.of(model)) >= _UNREAD_TO_GIVE_UP
        and all(ballot.choice is None for ballot in ballots)
    }


def run_on_classes(
    strategy: Strategy,
    votes: Votes,
    draw: Callable[[Order, int], Sequence[int]],
    split: Callable[[Votes], Sequence[Votes]] | None = None,
) -> Votes:
    """Run `strategy` from the empty `votes` on samples that are already read; return its end.

    `draw(order, position)` gives the classes of an order's samples. A negative one is unreadable.
    """
    rounds = Rounds(strategy, votes, split)
    for number, orders in enumerate(rounds, 1):
        positions = [rounds.votes.ordered(model) for model in range(len(votes.models))]
        ballots: list[Ballot] = []
        for order in orders:
            if order.scored:
                (choice,) = draw(order, 0)
                ballots.append(Ballot(order.model, choice, number, probabilities={choice: 1.0}))
                continue
            classes = draw(order, positions[order.model])
            positions[order.model] += order.n
            made = {c: Ballot(order.model, c if c >= 0 else None, number) for c in set(classes)}
            ballots += map(made.__getitem__, classes)
        rounds.count(orders, ballots)
    return rounds.votes
