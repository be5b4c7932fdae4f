"""Choosing the next token, by the inverse of the cumulative distribution.

That needs one uniform number a sample, where `torch.multinomial` draws one for every token of the
vocabulary. It also lets each sample own its random stream, however the rows are batched.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from votive.errors import BackendError

# Below this, dividing by the temperature can overflow, and the choice is greedy anyway.
_MIN_TEMPERATURE = 1e-6


@dataclass(frozen=True)
class Sampler:
    temperature: float
    top_k: int | None = None
    top_p: float | None = None

    def choose(self, logits: Tensor, rows: Sequence[int], uniforms: Sequence[float]) -> list[int]:
        """Pick a token for each sample, from its row of `logits` and its number in [0, 1)."""
        peaks = logits.amax(-1, keepdim=True)
        check_finite(peaks)
        if self.temperature < _MIN_TEMPERATURE:
            best = logits.argmax(-1).tolist()
            return [best[row] for row in rows]
        weights = self._truncated((logits - peaks).div_(self.temperature).exp_())
        cumulative = weights.cumsum_(-1)
        if list(rows) != list(range(len(logits))):
            cumulative = cumulative[list(rows)]
        # In (0, 1], the first total to reach the target is never that of a token with no weight.
        shares = torch.tensor([[1 - uniform] for uniform in uniforms], device=logits.device)
        targets = shares.to(cumulative.dtype) * cumulative[:, -1:]
        return torch.searchsorted(cumulative.contiguous(), targets)[:, 0].tolist()

    def _truncated(self, weights: Tensor) -> Tensor:
        size = weights.shape[-1]
        keep = min(self.top_k or size, size)
        nucleus = self.top_p if self.top_p is not None and self.top_p < 1 else None
        if keep == size and nucleus is None:
            return weights
        top, tokens = weights.topk(keep)
        if nucleus is not None:
            totals = top.cumsum(-1)
            top[:, 1:].masked_fill_(totals[:, :-1] >= nucleus * totals[:, -1:], 0)
        return weights.zero_().scatter_(-1, tokens, top)


def penalised(logits: Tensor, seen: Sequence[Sequence[int]], penalty: float) -> Tensor:
    """Apply the repetition penalty of Keskar et al. (CTRL) to the tokens each row has `seen`."""
    tokens = torch.tensor(seen, dtype=torch.long, device=logits.device)
    scores = logits.gather(-1, tokens)
    return logits.scatter(-1, tokens, torch.where(scores < 0, scores * penalty, scores / penalty))


def check_finite(peaks: Tensor) -> None:
    if not math.isfinite(peaks.sum().item()):
        raise BackendError(
            "The model gave logits that are not numbers, as float16 does when it overflows. "
            "Set dtype='bfloat16' or 'float32'.",
            fatal=True,
        )
