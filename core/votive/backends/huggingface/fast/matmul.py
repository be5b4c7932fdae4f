"""Speeds up matrix multiplication for a few rows on a CPU, where it takes most of a step.

The default matmul rearranges the weights for its kernel on every call, which for a handful of rows
takes longer than the arithmetic. Without that, the time goes to reading the weights from
memory. These functions change modules, so they are for a replica or a model that votive loaded.
"""

from __future__ import annotations

import ctypes
import platform
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_FEW_ROWS = range(2, 33)
_TYPICAL_ROWS = 16
_TRIAL_ROWS = (3, 16)
_TRIAL_BYTES = 48_000_000
# The two methods round differently, so timing noise must not decide between them.
_CLEAR_GAIN = 0.85
_FLOAT32_ROUNDING = 2.0**-24
_CHECKED_ROWS = 1024
# Each thread holds two copies of a layer while it packs it.
_MAX_PACK_THREADS = 4

# Without these instructions, torch multiplies integer matrices in a plain loop.
_HAS_VNNI = bool(getattr(torch.cpu, "_is_vnni_supported", bool)())
_HAS_AMX = bool(getattr(torch.cpu, "_is_amx_tile_supported", bool)())
# With AMX, many rows are multiplied faster in bfloat16, even after widening the weights.
_INTEGER_ROWS = 40 if _HAS_AMX else 2**31
# The kernel for a few rows widens each weight again for every four of them.
_FEW_INT8_ROWS = 4 if _HAS_VNNI else 8
# That kernel reads whole vectors.
_ALIGNMENT = 32
_LARGEST_ACTIVATION = 32_000
_WIDENED_AT_ONCE = 2**21


class Float16Linear(nn.Linear):
    """Stores its weight in 16 bits, which FBGEMM's kernel widens as it computes in float32."""

    packed: Any

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = _float16_matmul(input, self.packed)
        return output


class PackedLinear(nn.Linear):
    """Stores its weight in the order that oneDNN's kernel reads it."""

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = _packed_matmul(input, self.weight, self.bias, "none", [], "")
        return output


class TransposedLinear(nn.Linear):
    """Puts the weight on the left, so that some BLAS libraries rearrange only the few rows."""

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        if input.numel() // self.in_features not in _FEW_ROWS:
            return nn.functional.linear(input, weight, self.bias)
        output = _transposed(input.reshape(-1, self.in_features), weight)
        if self.bias is not None:
            output += self.bias
        return output.view(*input.shape[:-1], -1)


class Int8Linear(nn.Linear):
    """Stores its weight in 8 bits, with a scale for each output, for torch's own kernels.

    Activations keep 16 bits. A few of them are far larger than the rest, which 8 bits cannot hold.
    """

    integers: Tensor
    scales: Tensor
    short_scales: Tensor
    """The same values as `scales`, in bfloat16."""

    def forward(self, input: Tensor) -> Tensor:
        rows = input if input.ndim == 2 else input.flatten(0, -2)
        if len(rows) <= _FEW_INT8_ROWS:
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


def can_pack() -> bool:
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    return x86 and _packed_matmul is not None and bool(torch.backends.mkldnn.enabled)


def pack(model: nn.Module, *, int8: bool = False) -> None:
    """Replace each weight by its packed form, a few at a time, so the model is never held twice."""
    # glibc keeps what the loader's threads allocated, unless it is asked to give that back.
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    with ThreadPoolExecutor(min(torch.get_num_threads(), _MAX_PACK_THREADS)) as pool:
        for _ in pool.map(partial(_pack_layer, int8=int8), _plain_layers(model)):
            if trim is not None:
                trim(0)


def can_use_float16() -> bool:
    return _float16_matmul is not None and torch.backends.quantized.engine in ("x86", "fbgemm")


def transpose_if_faster(model: nn.Module) -> None:
    """Switch to TransposedLinear if a timed trial shows a gain on this CPU. Copies no weight."""
    layers = _plain_layers(model)
    trial, size = [], 0
    for layer in layers:
        if size + layer.weight.nbytes <= _TRIAL_BYTES:
            trial.append(layer.weight.detach())
            size += layer.weight.nbytes
    if trial and _seconds(_transposed, trial) < _CLEAR_GAIN * _seconds(nn.functional.linear, trial):
        for layer in layers:
            layer.__class__ = TransposedLinear


def _pack_layer(layer: Any, *, int8: bool) -> None:
    weight = layer._parameters.pop("weight").detach().contiguous()
    # Models ask a weight for its dtype and shape. Any use of its values would show.
    layer.weight = weight.new_full((), torch.nan).expand(weight.shape)
    if int8 and layer.in_features % _ALIGNMENT == 0:
        _quantise(layer, weight)
    elif can_use_float16() and _fits_16_bits(weight):
        layer.__class__ = Float16Linear
        layer.packed = torch.ops.quantized.linear_prepack_fp16(weight, layer.bias)
    else:
        layer.__class__ = PackedLinear
        layer.weight = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)


def _quantise(layer: Any, weight: Tensor) -> None:
    """Turn a layer that has given up its `weight` into an Int8Linear."""
    layer.__class__ = Int8Linear
    layer.short_scales = (weight.abs().amax(1).clamp_(min=1e-30) / 127).bfloat16()
    layer.scales = layer.short_scales.float()
    layer.integers = (weight / layer.scales[:, None]).round_().clamp_(-127, 127).to(torch.int8)


def _fits_16_bits(weight: Tensor) -> bool:
    """Return whether converting to float16 loses no more than float32 rounding does.

    That holds for a checkpoint saved in either 16-bit type, unless its values are extreme.
    """
    return all(
        torch.dist(part.half().float(), part) <= _FLOAT32_ROUNDING * part.norm()
        for part in torch.split(weight, _CHECKED_ROWS)
    )


def _plain_layers(model: nn.Module) -> list[Any]:
    """List the float32 linear layers on the CPU, leaving out quantised ones."""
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


def _seconds(matmul: Callable[[Tensor, Tensor], Tensor], weights: list[Tensor]) -> float:
    pairs = [(w.new_ones(rows, w.shape[1]), w) for rows in _TRIAL_ROWS for w in weights]
    times = []
    for _ in range(3):
        start = time.perf_counter()
        for pair in pairs:
            matmul(*pair)
        times.append(time.perf_counter() - start)
    return min(times)


# These operators are torch's own but private, and not in every build.
_packed_matmul: Any = (
    torch.ops.mkldnn._linear_pointwise.default
    if all(hasattr(torch.ops.mkldnn, op) for op in ("_linear_pointwise", "_reorder_linear_weight"))
    else None
)
_float16_matmul: Any = (
    torch.ops.quantized.linear_dynamic_fp16.default
    if all(hasattr(torch.ops.quantized, f"linear_{op}_fp16") for op in ("dynamic", "prepack"))
    else None
)
# Its Python wrapper searches all arguments for tracing objects, and slows a step by 5%.
_float16_matmul = getattr(_float16_matmul, "_op", _float16_matmul)
