"""Stop rules: end a vote once more samples are unlikely to change it.

Only the two leading answers matter. Each vote for one of them is a coin toss, so the difference of
their counts is a random walk, and stopping at a fixed lead is a sequential probability ratio test.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from votive.errors import ConfigError
from votive.strategies.base import MAX_SAMPLES, Order, Votes
from votive.support.checks import check_count, check_number, make_plain


class StopRule(ABC):
    """Decides from the two leading vote counts whether sampling can stop."""

    @abstractmethod
    def is_met(self, first: int, second: int) -> bool:
        """Return True if these counts of the two leading answers settle the vote."""


@dataclass(frozen=True)
class Lead(StopRule):
    """Stop when the leading answer is `k` votes ahead of the next."""

    k: int

    def __post_init__(self) -> None:
        make_plain(self)
        check_count("Lead's k", self.k)

    def is_met(self, first: int, second: int) -> bool:
        return first - second >= self.k

    def __repr__(self) -> str:
        return f"Lead({self.k})"


@dataclass(frozen=True)
class BetaPosterior(StopRule):
    """Stop when, from a uniform prior, the leader beats the next with probability `level`."""

    level: float = 0.95

    def __post_init__(self) -> None:
        make_plain(self)
        check_number("BetaPosterior's level", self.level, least=0.5, most=1)
        if self.level in (0.5, 1):
            raise ConfigError(
                f"BetaPosterior's level must be above 0.5 and below 1, not {self.level!r}."
            )

    def is_met(self, first: int, second: int) -> bool:
        return _probability_ahead(first, second) >= self.level

    def __repr__(self) -> str:
        return f"BetaPosterior({self.level})"


@lru_cache(maxsize=4096)
def _probability_ahead(first: int, second: int) -> float:
    """Return P(p > 1/2) under Beta(first + 1, second + 1), which is a binomial tail."""
    tosses = first + second + 1
    tail = ways = 1
    for heads in range(second):
        ways = ways * (tosses - heads) // (heads + 1)
        tail += ways
    return 1 - tail / (1 << tosses)


def check_settings(strategy: Any) -> None:
    """Check the fields that the built-in strategies share."""
    make_plain(strategy)
    check_count("samples", strategy.samples, most=MAX_SAMPLES)
    check_number("temperature", getattr(strategy, "temperature", 0))
    if not isinstance(stop := strategy.stop, StopRule | None):
        raise ConfigError(f"stop must be a rule such as Lead(4), or None, not {stop!r}.")


def reason_to_stop(
    stop: StopRule | None, votes: Votes, remaining: int, *, gain: int = 0, winner: int | None = None
) -> str | None:
    """Return why the vote may end with `remaining` samples unspent, or None if it must go on.

    `gain` assumes that many more votes for the leader. `winner` is the class whose confidence
    is checked, for a strategy that may not pick the leader.
    """
    remaining -= gain
    if remaining <= 0:
        return "budget"
    if stop is None:
        return None
    first, second = votes.top_two
    first, samples = first + gain, len(votes.ballots) + gain
    outvoted = winner is not None and not gain and votes.counts[winner] < first
    standing = (votes.counts[winner], first) if winner is not None and outvoted else (first, second)
    if votes.confident is not None and not votes.confident(*standing, samples):
        reachable = any(
            votes.confident(first + more, second, samples + more)
            for more in range(remaining, 0, -1)
        )
        if not reachable:
            return "unreachable"
        if votes.waits:
            return None
    met = stop.is_met(first, second)
    if not (met or first - second > remaining):
        return None
    leader = max(votes.counts, key=votes.counts.__getitem__, default=None)
    if 0 <= noise_over(votes, leader if winner is None else winner) - gain <= remaining:
        return None
    return "stop_rule" if met else "decided"


def noise_over(votes: Votes, choice: int | None) -> int:
    """Return by how many the unreadable samples of the models that gave `choice` outnumber it.

    A vote that ended above 0 would abstain, so it goes on while more samples could change that. It
    goes on at 0 too, or a minority would win whenever it drew level by chance.
    """
    if choice is None or not votes.abstains_on_noise or votes.counts.total() == len(votes.ballots):
        return -1
    backers = {ballot.model for ballot in votes.ballots if ballot.choice == choice}
    unread = sum(ballot.choice is None and ballot.model in backers for ballot in votes.ballots)
    return unread - votes.counts[choice]


def equal_round(
    votes: Votes,
    samples: int,
    temperature: float,
    stop: StopRule | None,
    models: Sequence[int] | None = None,
    *,
    winner: int | None = None,
) -> list[Order] | str:
    """Return the smallest round, equal for all `models`, that could end the vote.

    If the vote has already ended, return the reason.
    """
    left = {m: samples - votes.ordered(m) for m in (votes.live if models is None else models)}
    left = {model: count for model, count in left.items() if count > 0}
    remaining = sum(left.values())
    if reason := reason_to_stop(stop, votes, remaining, winner=winner):
        return reason
    size = samples
    if stop is not None:
        size = next(
            n
            for n in range(1, samples + 1)
            if reason_to_stop(stop, votes, remaining, gain=sum(min(n, c) for c in left.values()))
        )
    return [Order(model, min(size, count), temperature) for model, count in left.items()]


def out_of_reach(votes: Votes, remaining: int) -> bool:
    """Return True if no answer could become confident, even with all `remaining` samples."""
    if votes.confident is None or not votes.ballots:
        return False
    first, second = votes.top_two
    return not votes.confident(first + remaining, second, len(votes.ballots) + remaining)


def must_wait(votes: Votes, choice: int | None, gain: int) -> bool:
    """Return True if `choice` would still need more votes to be returned, after `gain` more."""
    if noise_over(votes, choice) >= gain:
        return True
    if votes.confident is None or not votes.waits:
        return False
    own = 0 if choice is None else votes.counts[choice]
    rival = max((count for other, count in votes.counts.items() if other != choice), default=0)
    return not votes.confident(own + gain, rival, len(votes.ballots) + gain)
