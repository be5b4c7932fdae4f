"""Faster matrix products for a few rows on a CPU, where they take most of a step.

A stock product rearranges the weights for its kernel on every call, which for a handful of rows
takes longer than the arithmetic. Both remedies here change modules, so they are for a replica.
"""

from __future__ import annotations

import ctypes
import platform
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

_FEW_ROWS = range(2, 33)
_TYPICAL_ROWS = 16
_TRIAL_ROWS = (3, 16)
_TRIAL_BYTES = 48_000_000
# A near tie must fall the same way in every run, as the two ways round differently.
_CLEAR_GAIN = 0.85


class PackedLinear(nn.Linear):
    """Its weight is stored in the order that oneDNN's kernel reads it."""

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = _product(input, self.weight, self.bias, "none", [], "")
        return output


class TransposedLinear(nn.Linear):
    """With the weight on the left, some BLAS libraries rearrange only the few rows."""

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        if input.numel() // self.in_features not in _FEW_ROWS:
            return nn.functional.linear(input, weight, self.bias)
        output = _transposed(input.reshape(-1, self.in_features), weight)
        if self.bias is not None:
            output += self.bias
        return output.view(*input.shape[:-1], -1)


def can_pack() -> bool:
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    return x86 and _product is not None and bool(torch.backends.mkldnn.enabled)


def pack(model: nn.Module) -> None:
    """Replace each weight by its packed form, one by one, so that the model is never held twice."""
    # glibc keeps what the loader's threads allocated, unless it is asked to give that back.
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    for layer in _plain_layers(model):
        if trim is not None:
            trim(0)
        weight = layer._parameters.pop("weight").detach().contiguous()
        layer.__class__ = PackedLinear
        layer.weight = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)


def transpose_if_faster(model: nn.Module) -> None:
    """This copies no weight. Whether it gains depends on the processor, so it is tried first."""
    layers = _plain_layers(model)
    trial, size = [], 0
    for layer in layers:
        if size + layer.weight.nbytes <= _TRIAL_BYTES:
            trial.append(layer.weight.detach())
            size += layer.weight.nbytes
    if trial and _seconds(_transposed, trial) < _CLEAR_GAIN * _seconds(nn.functional.linear, trial):
        for layer in layers:
            layer.__class__ = TransposedLinear


def _plain_layers(model: nn.Module) -> list[Any]:
    """Quantised layers and weights are of other types."""
    return [
        layer
        for layer in model.modules()
        if type(layer) is nn.Linear
        and type(layer.weight) is nn.Parameter
        and layer.weight.is_cpu
        and layer.weight.dtype == torch.float32
    ]


def _transposed(rows: Tensor, weight: Tensor) -> Tensor:
    return (weight @ rows.T).T.contiguous()


def _seconds(product: Callable[[Tensor, Tensor], Tensor], weights: list[Tensor]) -> float:
    pairs = [(w.new_ones(rows, w.shape[1]), w) for rows in _TRIAL_ROWS for w in weights]
    times = []
    for _ in range(3):
        start = time.perf_counter()
        for pair in pairs:
            product(*pair)
        times.append(time.perf_counter() - start)
    return min(times)


# These operators are torch's own but private, and not in every build.
_product: Any = (
    torch.ops.mkldnn._linear_pointwise.default
    if all(hasattr(torch.ops.mkldnn, op) for op in ("_linear_pointwise", "_reorder_linear_weight"))
    else None
)
