"""Chooses the next tokens, by the inverse of the cumulative distribution.

That needs one uniform number a sample, where `torch.multinomial` draws one for every token of the
vocabulary. It also lets each sample own its random stream, however the rows are batched. Nothing
here reads a value back from the device.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from votive.backends.huggingface.checkpoint import Checkpoint
from votive.backends.huggingface.devices import upload
from votive.errors import BackendError

# Below this, dividing by the temperature can overflow, and the choice is greedy anyway.
_MIN_TEMPERATURE = 1e-6
# A cumulative sum is slow, so it is taken over the totals of blocks, and then within one block.
_BLOCK = 128


@dataclass(frozen=True)
class Sampler:
    top_k: int | None = None
    top_p: float | None = None

    def choose(
        self,
        logits: Tensor,
        temperatures: Sequence[float],
        rows: Tensor,
        uniforms: Sequence[float],
    ) -> Tensor:
        """Pick a token for each sample, from its row of `logits` and its number in [0, 1).

        Each row has a temperature. A row that is not finite gives an arbitrary token.
        """
        device, greedy = logits.device, [t < _MIN_TEMPERATURE for t in temperatures]
        if all(greedy):
            return logits.argmax(-1)[rows]
        scales = [[1 / max(temperature, _MIN_TEMPERATURE)] for temperature in temperatures]
        weights = (logits - logits.amax(-1, keepdim=True)).mul_(
            upload(scales, device, logits.dtype)
        )
        # In (0, 1], the first total to reach the target is never that of a token with no weight.
        shares = upload([[1 - uniform] for uniform in uniforms], device, logits.dtype)
        tokens = _invert(self._truncated(weights.exp_()), rows, shares)
        if any(greedy):
            tokens = logits.argmax(-1)[rows].where(upload(greedy, device, torch.bool)[rows], tokens)
        return tokens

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


def _invert(weights: Tensor, rows: Tensor, shares: Tensor) -> Tensor:
    size = weights.shape[-1]
    if size % _BLOCK:
        weights = torch.nn.functional.pad(weights, (0, -size % _BLOCK))
    blocks = weights.view(len(weights), -1, _BLOCK)
    totals = blocks.sum(-1).cumsum(-1)[rows]
    targets = shares * totals[:, -1:]
    block = torch.searchsorted(totals, targets).clamp_(max=totals.shape[1] - 1)
    targets -= torch.nn.functional.pad(totals, (1, 0)).gather(1, block)
    within = blocks[rows, block[:, 0]].cumsum(-1)
    offset = torch.searchsorted(within, targets.minimum(within[:, -1:]))
    return (block * _BLOCK + offset)[:, 0].clamp_(max=size - 1)


def penalised(logits: Tensor, seen: Sequence[Sequence[int]], penalty: float) -> Tensor:
    """Apply the repetition penalty of Keskar et al. (CTRL) to the tokens each row has `seen`."""
    repeated = np.zeros(logits.shape, dtype=bool)
    for row, tokens in zip(repeated, seen, strict=True):
        row[list(tokens)] = True
    lowered = torch.where(logits < 0, logits * penalty, logits / penalty)
    return lowered.where(upload(repeated, logits.device, torch.bool), logits)


def limited(logits: Tensor, allowed: Sequence[bytes | None]) -> Tensor:
    """Rule out the tokens whose bit is not set in their row's mask. None allows every token."""
    size = -(-logits.shape[1] // 8)
    masks = (b"\xff" * size if bits is None else bits[:size].ljust(size, b"\0") for bits in allowed)
    packed = upload(np.frombuffer(bytearray().join(masks), np.uint8), logits.device, torch.uint8)
    bits = packed[:, None] & upload([1 << bit for bit in range(8)], logits.device, torch.uint8)
    return logits.masked_fill(bits.view(len(logits), -1)[:, : logits.shape[1]] == 0, -torch.inf)


def not_finite() -> BackendError:
    return BackendError(
        "The model gave logits that are not numbers, as float16 does when it overflows. "
        "Set dtype='bfloat16' or 'float32'.",
        fatal=True,
    )


def label_probabilities(
    checkpoint: Checkpoint, logits: Tensor, labels: Sequence[str]
) -> dict[str, float] | None:
    """Return each label's probability, or None unless every label is a single token.

    A first token alone cannot tell "1" from "12".
    """
    spellings = {label: _spellings(checkpoint, label) for label in labels}
    if not all(spellings.values()):
        return None
    if not logits.amax().isfinite():
        raise not_finite()
    probabilities = logits.cpu().double().softmax(-1)
    return {label: float(probabilities[tokens].sum()) for label, tokens in spellings.items()}


def _spellings(checkpoint: Checkpoint, label: str) -> list[int]:
    """Return the tokens that decode to `label`, with or without a leading space."""
    encoded = (checkpoint.token_ids(text) for text in (label, f" {label}"))
    tokens = {ids[0] for ids in encoded if len(ids) == 1}
    if tokens:
        # SentencePiece puts a space before any text, which hides the bare spelling.
        tokens.add(checkpoint.tokenizer.convert_tokens_to_ids(label))
    return sorted(t for t in tokens if t is not None and checkpoint.decode([t]).strip() == label)
