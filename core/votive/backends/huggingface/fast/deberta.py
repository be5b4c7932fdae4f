"""Speed up DeBERTa's attention, which is over half of its work on a pair of sentences.

In every layer of every run, transformers projects a table of 512 relative positions, copies it for
each row of the batch, scores every token against all of it, and gathers the few scores it needs.
Here the table is projected once, only the distances that occur are scored, and a strided view
takes the place of the gather.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def speed_up(model: Any) -> bool:
    """Replace the attention of a DeBERTa-v3 classifier, if that gives the same logits."""
    if model.config.model_type != "deberta-v2":
        return False
    modules = [module for module in model.modules() if hasattr(module, "query_proj")]
    probe = torch.arange(100, 124, device=model.device).view(2, 12)
    inputs = {"input_ids": probe, "attention_mask": (probe < 120).long()}
    # Other versions and variants stay as they are.
    with torch.inference_mode(), suppress(Exception):
        expected = model(**inputs).logits
        for module in modules:
            module.forward = _Attention(module)
        if torch.allclose(model(**inputs).logits, expected, atol=1e-3):
            return True
    for module in modules:
        vars(module).pop("forward", None)
    return False


class _Attention:
    def __init__(self, module: Any) -> None:
        self._module = module
        self._tables: tuple[Tensor, Tensor] | None = None
        self._kind: tuple[torch.dtype, torch.device] | None = None

    def __call__(
        self,
        states: Tensor,
        mask: Tensor,
        *_: Any,
        relative_pos: Tensor,
        rel_embeddings: Tensor,
        **__: Any,
    ) -> tuple[Tensor, None]:
        module, length = self._module, states.shape[1]
        query, key, value = (
            self._heads(project(states))
            for project in (module.query_proj, module.key_proj, module.value_proj)
        )
        scale = (3 * query.shape[-1]) ** -0.5
        if self._tables is None or self._kind != (states.dtype, states.device):
            self._kind = states.dtype, states.device
            self._tables = (
                self._heads(module.query_proj(rel_embeddings)) * scale,
                self._heads(module.key_proj(rel_embeddings)) * scale,
            )
        # The table's row for each distance from a key to a query, from 1 - length to length - 1.
        buckets = relative_pos.reshape(length, length)
        span = module.pos_ebd_size
        rows = (torch.cat([buckets[0].flip(0), buckets[1:, 0]]) + span).clamp(0, 2 * span - 1)
        by_query = _by_position(query, self._tables[1].index_select(1, rows.flip(0)))
        by_key = _by_position(key, self._tables[0].index_select(1, rows))
        bias = by_key.mT.contiguous().add_(by_query)
        # The first row of the mask marks the padding.
        bias.add_((1 - mask[:, :, :1].to(bias.dtype)) * -1e4)
        mixed = scaled_dot_product_attention(query, key, value, bias, scale=scale)
        return mixed.transpose(1, 2).flatten(2), None

    def _heads(self, states: Tensor) -> Tensor:
        return states.view(*states.shape[:-1], self._module.num_attention_heads, -1).transpose(
            -2, -3
        )


def _by_position(states: Tensor, table: Tensor) -> Tensor:
    """Score token i against row `j - i + length - 1` of `table`, for every i and j."""
    batch, heads, length, _ = states.shape
    scores = torch.bmm(states.transpose(0, 1).flatten(1, 2), table.mT)
    width = scores.shape[-1]
    strides = (length * width, batch * length * width, width - 1, 1)
    return scores.as_strided((batch, heads, length, length), strides, length - 1)
