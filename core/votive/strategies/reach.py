"""Checks `min_confidence` for strategies whose winner need not have the most votes."""

from __future__ import annotations

from votive.strategies.votes import Votes


def out_of_reach(votes: Votes, remaining: int) -> bool:
    """Return True if no answer could become confident, even with all `remaining` samples."""
    if votes.confident is None or not votes.ballots:
        return False
    first, second = votes.top_two
    return not votes.confident(first + remaining, second, len(votes.ballots) + remaining)


def must_wait(votes: Votes, choice: int | None, gain: int) -> bool:
    """Return True if `choice` would still need more confidence after `gain` more votes."""
    if votes.confident is None or not votes.waits:
        return False
    own = 0 if choice is None else votes.counts[choice]
    rival = max((count for other, count in votes.counts.items() if other != choice), default=0)
    return not votes.confident(own + gain, rival, len(votes.ballots) + gain)
