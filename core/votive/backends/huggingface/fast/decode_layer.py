"""Runs one decoding step of a Llama-style layer in as few torch calls as possible.

Between matmul calls, a step is hundreds of operations on tiny tensors, and each costs more to
call than to compute. All rows stand at one position, so the rotary embedding is a single matrix.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from votive.backends.huggingface.fast.shared_prompt import attend

_STACKS = ("LlamaModel", "MistralModel", "Qwen2Model", "Qwen3Model")


def simplify_layers(decoder: nn.Module) -> None:
    """Replace the layers of a replica from `decoder_for`. Their hooks are no longer called."""
    stacks: list[Any] = [m for m in decoder.modules() if type(m).__name__ in _STACKS]
    for stack in stacks:
        if not type(stack).__module__.startswith("transformers.models."):
            continue
        stack.layers = nn.ModuleList(map(_DecodeLayer, stack.layers))
        stack.rotary_emb.register_forward_hook(_as_matrix)


class _DecodeLayer(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        self._index, self._width = attention.layer_idx, attention.head_dim
        self._scaling = attention.scaling
        self._norms = (layer.input_layernorm, layer.post_attention_layernorm)
        self._head_norms = (
            (attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else ()
        )
        self._attention = tuple(getattr(attention, f"{part}_proj").forward for part in "qkvo")
        self._mlp = tuple(
            m.forward for m in (mlp.gate_proj, mlp.act_fn, mlp.up_proj, mlp.down_proj)
        )

    def forward(
        self, hidden: Tensor, *, position_embeddings: Tensor, cache: Any, **_: Any
    ) -> Tensor:
        to_query, to_key, to_value, to_output = self._attention
        heads = (hidden.shape[0], -1, 1, self._width)
        normed = _normed(hidden, self._norms[0])
        query, key = to_query(normed).view(heads), to_key(normed).view(heads)
        if self._head_norms:
            query, key = map(_normed, (query, key), self._head_norms)
        keys, values = cache.layers[self._index].update(
            key @ position_embeddings, to_value(normed).view(heads)
        )
        attended = attend(self, query @ position_embeddings, keys, values, None, self._scaling)[0]
        hidden = to_output(attended.flatten(2)).add_(hidden)

        gate, activate, up, down = self._mlp
        normed = _normed(hidden, self._norms[1])
        output: Tensor = down(activate(gate(normed)).mul_(up(normed))).add_(hidden)
        return output


def _normed(hidden: Tensor, norm: Any) -> Tensor:
    return torch.rms_norm(hidden, hidden.shape[-1:], norm.weight, norm.variance_epsilon)


def _as_matrix(module: nn.Module, inputs: object, angles: tuple[Tensor, Tensor]) -> Tensor:
    """Return R such that x @ R is x cos + (-x[half:], x[:half]) sin."""
    cos, sin = (part[0, 0] for part in angles)
    half = len(cos) // 2
    return torch.diag(cos) + torch.diag(sin[half:], half) - torch.diag(sin[:half], -half)
