"""Summarise a model's replies in one vote, for the signals of a calibration."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from votive.result import ReplyStats
from votive.sample import Sample, Usage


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
