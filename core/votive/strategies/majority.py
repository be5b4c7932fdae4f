"""Self-consistency: reasoning goes wrong in many ways and right in one, so the commonest answer
of several samples is right more often than one sample is."""

from __future__ import annotations

from dataclasses import dataclass

from votive.strategies.base import DEFAULT_TEMPERATURE, Order, Strategy, Votes
from votive.strategies.stopping import StopRule, check_settings, equal_round


@dataclass(frozen=True)
class MajorityVote(Strategy):
    """Draws up to `samples` from each model at one temperature, and picks the most common answer.

    With `stop`, each round asks for the fewest samples that could end the vote.
    """

    samples: int = 16
    temperature: float = DEFAULT_TEMPERATURE
    stop: StopRule | None = None

    def __post_init__(self) -> None:
        check_settings(self)

    def next_round(self, votes: Votes) -> list[Order] | str:
        return equal_round(votes, self.samples, self.temperature, self.stop)


@dataclass(frozen=True)
class OneByOne(Strategy):
    """Draws up to `samples` in all, one a round, from each model in turn, to be checked."""

    samples: int

    def next_round(self, votes: Votes) -> list[Order] | str:
        drawn, live = len(votes.rounds), list(votes.live)
        if drawn == self.samples:
            return "budget"
        return [Order(live[drawn % len(live)], 1, DEFAULT_TEMPERATURE)]
