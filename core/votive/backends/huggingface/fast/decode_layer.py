"""Runs a Llama-style layer in as few torch calls as possible.

Between matmul calls, a step is hundreds of operations on tiny tensors, and each costs more to
call than to compute. So matrices with the same input are joined, and the rest works in place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from votive.backends.huggingface.fast.attention import AttentionPlan, current_plan

_STACKS = ("LlamaModel", "MistralModel", "Qwen2Model", "Qwen3Model")
_QKV = ("q_proj", "k_proj", "v_proj")
_GATE_UP = ("gate_proj", "up_proj")


def join_projections(model: nn.Module) -> None:
    """Join the matrices that share an input. The model's own layers still work, on slices."""
    for stack in _stacks(model):
        for layer in stack.layers:
            _join(layer.self_attn, _QKV)
            _join(layer.mlp, _GATE_UP)


def simplify_layers(decoder: nn.Module) -> None:
    """Replace the layers of a BatchedModel's replica. Their hooks are no longer called."""
    for stack in _stacks(decoder):
        stack.layers = nn.ModuleList([_DecodeLayers(stack.layers)])
        stack.rotary_emb.register_forward_hook(_with_signed_sines)


class _DecodeLayers(nn.Module):
    """Stands in for all layers, so that only one call goes through torch's module machinery."""

    def __init__(self, layers: Iterable[Any]) -> None:
        super().__init__()
        self._layers = [_DecodeLayer(layer) for layer in layers]

    def forward(self, hidden: Tensor, *, position_embeddings: Any, **_: Any) -> Tensor:
        tokens, plan = hidden.flatten(0, 1), current_plan.get()
        for layer in self._layers:
            tokens = layer.run(tokens, plan, *position_embeddings)
        return tokens.view(hidden.shape)


class _DecodeLayer:
    def __init__(self, layer: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self._index, self._width = attention.layer_idx, attention.head_dim
        self._scaling = attention.scaling
        self._heads = attention.config.num_attention_heads, attention.config.num_key_value_heads
        self._norms = _norm(layer.input_layernorm), _norm(layer.post_attention_layernorm)
        self._head_norms = (
            (_norm(attention.q_norm), _norm(attention.k_norm))
            if hasattr(attention, "q_norm")
            else ()
        )
        self._attention = _joined(attention, _QKV), attention.o_proj.forward
        self._mlp = _joined(mlp, _GATE_UP), mlp.act_fn.forward, mlp.down_proj.forward

    def run(self, hidden: Tensor, plan: AttentionPlan, cos: Tensor, sin: Tensor) -> Tensor:
        (to_heads, to_output), (queries, keys) = self._attention, self._heads
        heads = to_heads(self._norms[0](hidden)).view(-1, queries + 2 * keys, self._width)
        query, new = heads.split_with_sizes((queries, 2 * keys), 1)
        if self._head_norms:
            for part, norm in zip((query, new[:, :keys]), self._head_norms, strict=True):
                part.copy_(norm(part))
        rotated = heads.narrow(1, 0, queries + keys)
        swapped = rotated.roll(self._width // 2, -1)
        rotated.mul_(cos).addcmul_(swapped, sin)
        new = new.view(-1, 2, keys, self._width)
        attended = plan.attend(self._index, query, new, self._scaling)
        hidden = to_output(attended.reshape(hidden.shape[0], -1)).add_(hidden)

        widen, activate, narrow = self._mlp
        gate, up = widen(self._norms[1](hidden)).chunk(2, -1)
        output: Tensor = narrow(activate(gate).mul_(up)).add_(hidden)
        return output


class _Slice(nn.Module):
    """Stands in for one of several joined layers, which a model calls in order on one input."""

    def __init__(self, owner: nn.Module, sizes: list[int], index: int, parts: list[Tensor]) -> None:
        super().__init__()
        self._shared = owner, sizes, index, parts

    def forward(self, input: Tensor) -> Tensor:
        owner, sizes, index, parts = self._shared
        if index == 0:
            parts[:] = owner.get_submodule("joined")(input).split(sizes, -1)
        return parts.pop(0).contiguous()


def _stacks(model: nn.Module) -> list[Any]:
    return [
        module
        for module in model.modules()
        if type(module).__name__ in _STACKS
        and type(module).__module__.startswith("transformers.models.")
    ]


def _join(owner: nn.Module, names: tuple[str, ...]) -> None:
    layers = [getattr(owner, name) for name in names]
    if not all(type(m) is nn.Linear and type(m.weight) is nn.Parameter for m in layers):
        return
    sizes = [layer.out_features for layer in layers]
    joined = nn.Linear(layers[0].in_features, sum(sizes), bias=False, device="meta")
    for name in ("weight", "bias") if layers[0].bias is not None else ("weight",):
        whole = torch.cat([getattr(layer, name).detach() for layer in layers])
        setattr(joined, name, nn.Parameter(whole, requires_grad=False))
    owner.joined = joined
    parts: list[Tensor] = []
    for index, name in enumerate(names):
        setattr(owner, name, _Slice(owner, sizes, index, parts))


def _joined(owner: Any, names: tuple[str, ...]) -> Any:
    if hasattr(owner, "joined"):
        return owner.joined.forward
    layers = [getattr(owner, name) for name in names]
    return lambda hidden: torch.cat([layer(hidden) for layer in layers], -1)


def _norm(norm: Any) -> Callable[[Tensor], Tensor]:
    weight, epsilon = norm.weight.detach(), norm.variance_epsilon
    if not (weight.is_cpu and weight.dtype == torch.float32):
        return lambda hidden: torch.rms_norm(hidden, weight.shape, weight, epsilon)
    # A CPU has no fused kernel for it, and this takes fewer operations than torch's own.
    floor, scale = torch.tensor((epsilon * len(weight)) ** 0.5), weight * len(weight) ** 0.5
    length = torch.linalg.vector_norm
    return lambda hidden: hidden.div(length(hidden, 2, -1, True).hypot_(floor)).mul_(scale)


def _with_signed_sines(module: nn.Module, inputs: object, angles: Any) -> tuple[Tensor, Tensor]:
    """Return (c, s) for each token, such that rotating x gives x c + (x[half:], x[:half]) s."""
    cos, sin = (part.reshape(-1, 1, part.shape[-1]) for part in angles)
    first, second = sin.chunk(2, -1)
    return cos, torch.cat((-first, second), -1)
