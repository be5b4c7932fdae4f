"""Measure a vote for its confidence. This is kept apart from the fits, which load slowly."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from votive.result import Evidence, ReplyStats
from votive.sample import Sample, Usage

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


def reply_stats(
    model: str, replies: Sequence[tuple[Sample[Any], bool]], usage: Usage
) -> ReplyStats:
    """`replies` pairs each sample with whether it gave the winning answer."""
    counts = [sample.output_tokens for sample, _ in replies]
    # A provider reports only the sum for the samples of one request.
    tokens = usage.output_tokens if None in counts else sum(count or 0 for count in counts)
    # Without any count, characters will do: a length is only compared with the same model's.
    tokens = tokens or sum(len(sample.text) + len(sample.reasoning or "") for sample, _ in replies)
    logprobs = [
        sample.logprob
        for sample, won in replies
        if won and sample.logprob is not None and math.isfinite(sample.logprob)
    ]
    return ReplyStats(
        model=model,
        samples=len(replies),
        length=round(math.log(tokens / len(replies)), 4) if tokens > 0 else None,
        logprob=round(sum(logprobs) / len(logprobs), 4) if logprobs else None,
    )
