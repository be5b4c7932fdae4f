"""Computes the confidence of an uncalibrated vote."""

from __future__ import annotations

from votive.result import Evidence


def agreement(evidence: Evidence) -> float:
    """Return the vote share by Laplace's rule, so 4 of 4 gives 0.83 and 20 of 20 gives 0.95.

    Where the claims of the prose were checked, the result is no higher than their score.
    """
    share = (evidence.votes + 1) / (evidence.samples + 2)
    if evidence.claims is None:
        return share
    return min(share, evidence.claims) if evidence.samples else evidence.claims
