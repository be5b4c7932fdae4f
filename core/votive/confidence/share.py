"""The share of the votes that a Result has. It is kept apart from the fits, which load slowly."""

from __future__ import annotations

import math

from votive.result import Evidence

HIGHEST = 0.99
"""Without labels, no confidence goes higher: no vote is that safe on unchecked questions."""


def verified_share(evidence: Evidence) -> float:
    """Return (votes + 1) / (samples + 2), as a verifier's score changes it.

    A score of 1/2 changes nothing. A lower one scales the share down to 0, since a unanimous model
    may be repeating one mistake. A higher one divides the doubt that is left by the cube root of
    its odds: models are overconfident, but their 0.9999 does mean more than their 0.99.
    """
    share, score = (evidence.votes + 1) / (evidence.samples + 2), evidence.verified
    if score is None or score <= 0.5:
        return share if score is None else share * 2 * score
    return max(share, HIGHEST - (HIGHEST - share) * math.cbrt(1 / score - 1))
