"""The strategies that are used where the user chose none."""

from __future__ import annotations

from votive.strategies.adaptive import AdaptiveTemperature
from votive.strategies.base import Strategy
from votive.strategies.entropy import EntropySelection
from votive.strategies.majority import MajorityVote
from votive.strategies.stopping import Lead

DEFAULT_FOR_SEVERAL = EntropySelection(stop=Lead(8), majority_wins=True)


def first_default(models: int, checks_claims: bool) -> Strategy:
    """Return the default up to 0.2.0, with which stored recordings and calibrations were made."""
    if checks_claims:
        return MajorityVote(-(-5 // models))
    return AdaptiveTemperature(20, stop=Lead(4)) if models == 1 else EntropySelection()
