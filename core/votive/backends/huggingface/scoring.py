"""Computes each option label's probability from the logits of a reply's first token."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from votive.backends.huggingface.checkpoint import Checkpoint
from votive.backends.huggingface.sampling import not_finite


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
