"""The confidence of an uncalibrated vote."""

from __future__ import annotations


def agreement(votes: float, samples: float) -> float:
    """The vote share by Laplace's rule, so that 4 of 4 (0.83) claims less than 20 of 20 (0.95)."""
    return (votes + 1) / (samples + 2)
