"""Running a strategy on answers that have been read already.

This is the Voter's loop without prompts, requests and Results, for when there are too many
questions for those.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from votive.strategies.base import Strategy
from votive.strategies.votes import Ballot, Order, Votes

Deal = Callable[[Order, int], Sequence[int]]
"""Gives the classes of an order's samples, from a position on. A negative one is unreadable."""


def simulate(
    strategy: Strategy,
    models: tuple[str, ...],
    deal: Deal,
    *,
    options: int | None = None,
    scorable: frozenset[int] = frozenset(),
) -> Votes:
    """The votes with which `strategy` ends; `strategy.verdict` of them names the winner."""
    votes = Votes(models, options=options, scorable=scorable)
    while not isinstance(plan := strategy.next_round(votes), str):
        orders = tuple(order for order in plan if order.n > 0)
        if not orders or len(votes.ballots) > strategy.budget(len(models)):
            break
        number, ballots = len(votes.rounds) + 1, list(votes.ballots)
        positions = [votes.ordered(model) for model in range(len(models))]
        for order in orders:
            if order.scored:
                (choice,) = deal(order, 0)
                ballots.append(Ballot(order.model, choice, number, probabilities={choice: 1.0}))
                continue
            classes = deal(order, positions[order.model])
            positions[order.model] += order.n
            made = {c: Ballot(order.model, c if c >= 0 else None, number) for c in set(classes)}
            ballots += map(made.__getitem__, classes)
        rounds = (*votes.rounds, orders)
        votes = Votes(models, tuple(ballots), rounds, options, scorable=scorable)
    return votes
