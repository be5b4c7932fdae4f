"""Stores weights in 8 bits, with a scale for each output, and multiplies with torch's own kernels.

Activations keep 16 bits. A few of them are far larger than the rest, which 8 bits cannot hold.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

# Without these instructions, torch multiplies integer matrices in a plain loop.
_HAS_VNNI = bool(getattr(torch.cpu, "_is_vnni_supported", bool)())
_HAS_AMX = bool(getattr(torch.cpu, "_is_amx_tile_supported", bool)())
# With AMX, many rows are multiplied faster in bfloat16, even after widening the weights.
_INTEGER_ROWS = 40 if _HAS_AMX else 2**31
# The kernel for a few rows widens each weight again for every four of them.
_FEW_ROWS = 4 if _HAS_VNNI else 8
# That kernel reads whole vectors.
_ALIGNMENT = 32
_LARGEST_ACTIVATION = 32_000
_WIDENED_AT_ONCE = 2**21


class Int8Linear(nn.Linear):
    integers: Tensor
    scales: Tensor
    short_scales: Tensor
    """The same values as `scales`, in bfloat16."""

    def forward(self, input: Tensor) -> Tensor:
        rows = input if input.ndim == 2 else input.flatten(0, -2)
        if len(rows) <= _FEW_ROWS:
            short = rows.to(torch.bfloat16, memory_format=torch.contiguous_format)
            output = torch._weight_int8pack_mm(short, self.integers, self.short_scales).float()
        elif _HAS_VNNI and len(rows) <= _INTEGER_ROWS:
            output = self._in_integers(rows)
        else:
            output = self._widened(rows.bfloat16() if _HAS_AMX else rows)
        if self.bias is not None:
            output += self.bias
        return output if input.ndim == 2 else output.view(*input.shape[:-1], -1)

    def _in_integers(self, rows: Tensor) -> Tensor:
        """Round each row to 16 bits, and multiply its high and low bytes as two rows of 8."""
        steps = rows.abs().amax(1, keepdim=True).clamp_(min=1e-30).div_(_LARGEST_ACTIVATION)
        whole = (rows / steps).to(torch.int16)
        high = (whole + 128).bitwise_right_shift_(8)
        # Converting wraps around, which leaves the low byte as whole - 256 high.
        both = torch.cat((high.to(torch.int8), whole.to(torch.int8)))
        first, second = torch._int_mm(both, self.integers.T).float().chunk(2)
        return second.add_(first, alpha=256).mul_(steps).mul_(self.scales)

    def _widened(self, rows: Tensor) -> Tensor:
        output = rows.new_empty(len(rows), self.out_features, dtype=torch.float32)
        size = max(1, _WIDENED_AT_ONCE // self.in_features)
        for at in range(0, self.out_features, size):
            weight = self.integers[at : at + size].to(rows.dtype)
            output[:, at : at + size] = nn.functional.linear(rows, weight)
        return output.mul_(self.scales)


def can_quantise(layer: nn.Linear) -> bool:
    return layer.in_features % _ALIGNMENT == 0


def quantise(layer: Any, weight: Tensor) -> None:
    """Turn a layer that has given up its `weight` into an Int8Linear."""
    layer.__class__ = Int8Linear
    layer.short_scales = (weight.abs().amax(1).clamp_(min=1e-30) / 127).bfloat16()
    layer.scales = layer.short_scales.float()
    layer.integers = (weight / layer.scales[:, None]).round_().clamp_(-127, 127).to(torch.int8)
