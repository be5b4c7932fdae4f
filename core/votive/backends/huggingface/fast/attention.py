"""Attention for the tokens of many questions, each of which reads its own chain of segments.

Every segment is read once a pass, by all the tokens that see it, in one fused call for each slab.
A token's results are then averaged, weighted by the softmax of their log-sum-exps, which equals
attention over its whole sequence. This is the decomposition of Hydragen (Juravsky et al., 2024).
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from votive.backends.huggingface.devices import upload
from votive.backends.huggingface.fast.kv_cache import Layout, Segment, Slab

# Finite, so that a token which sees nothing of a segment gets no NaN, and within float16's range.
_MASKED = -30_000.0
# Padding with this many readers costs about as much as another call.
_PADDING_ON_CPU = 24
_PADDING_ON_ACCELERATOR = 2048
# CUDA's kernel needs each row of a mask to start at a multiple of this.
_MASK_ALIGNMENT = 16

_Readers = dict[int, list[tuple[int, int]]]
"""For each slot: the tokens that read it, each with the number of its keys that it may see."""


class Run(NamedTuple):
    """Names the tokens of a segment that one pass computes."""

    segment: Segment
    begin: int
    end: int


class _Call(NamedTuple):
    shape: tuple[int, ...]
    keys: Sequence[Tensor]
    values: Sequence[Tensor]
    mask: Tensor | None


class LockstepPlan:
    """Serves the rows of one draw, in a third of the calls that a MixedPlan makes.

    They have one length, one prompt, and the slots of one slab in order, so nothing is gathered or
    masked.
    """

    @staticmethod
    def suits(rows: Sequence[Segment]) -> bool:
        first = rows[0]
        return all(
            (row.slot, row.slab, row.filled, row.before)
            == (slot, first.slab, first.filled, first.before)
            for slot, row in enumerate(rows)
        )

    def __init__(self, layout: Layout, rows: Sequence[Segment]) -> None:
        first, group = rows[0], layout.query_heads // layout.heads
        self._kernel = layout.kernel
        self._shape = (len(rows), layout.heads, group, layout.width)
        own = first.slab.data[: len(rows), :, :, :, : first.filled + 1]
        self._newest = own[:, :, :, :, -1].unbind(1)
        place = first.start + first.filled

        def visible(data: Tensor, start: int) -> list[Any]:
            """List each layer's keys and values, or None where they have left its window."""
            layers = zip(*(half.unbind(1) for half in data.unbind(2)), layout.windows, strict=True)
            seen: list[Any] = []
            for keys, values, window in layers:
                if window is None or (skip := place + 1 - window - start) <= 0:
                    seen.append((keys, values))
                else:
                    seen.append(
                        (keys[:, :, skip:], values[:, :, skip:]) if skip < data.shape[4] else None
                    )
            return seen

        self._own = visible(own, first.start)
        self._shared = [visible(s.data[None, :, :, :, :n], s.start) for s, n in first.before]

    def attend(
        self, layer: int, query: Tensor, new: Tensor, scale: float, softcap: float | None = None
    ) -> Tensor:
        """Store `new` keys and values [token, 2, head, width], and attend to all that are stored.

        The result can be reshaped to [token, query head, width].
        """
        self._newest[layer].copy_(new)
        kernel: Callable[..., Any] = self._kernel if softcap is None else _unfused
        query = query.reshape(self._shape)
        own: tuple[Tensor, Tensor] = kernel(query, *self._own[layer], None, scale, softcap)
        output, total = own
        if not self._shared:
            return output
        rows, heads, group, width = self._shape
        stacked = query.transpose(0, 1).reshape(1, heads, -1, width)
        for span in self._shared:
            if span[layer] is not None:
                part, weight = kernel(stacked, *span[layer], None, scale, softcap)
                weight = weight.view(heads, rows, group).transpose(0, 1)
                share = (weight - total).sigmoid_().unsqueeze_(-1).to(output.dtype)
                output.lerp_(part.view(heads, rows, group, width).transpose(0, 1), share)
                if span is not self._shared[-1]:
                    total = total.logaddexp(weight)
        return output


class MixedPlan:
    """Serves any tokens of any segments."""

    def __init__(self, layout: Layout, runs: Sequence[Run], check: Callable[[], object]) -> None:
        self._layout, self._check = layout, check
        readers: dict[Slab, _Readers] = defaultdict(lambda: defaultdict(list))
        writes: dict[Slab, list[tuple[int, int, int]]] = defaultdict(list)
        starts: dict[tuple[Slab, int], int] = {}
        places: list[int] = []
        for segment, begin, end in runs:
            for at in range(begin, end):
                for seen, length in (*segment.before, (segment, at + 1)):
                    readers[seen.slab][seen.slot].append((len(places), length))
                    starts[seen.slab, seen.slot] = seen.start
                writes[segment.slab].append((len(places), segment.slot, at))
                places.append(segment.start + at)
        self._places = np.array(places)
        self._writes = [self._write(slab, entries) for slab, entries in writes.items()]

        self._calls: dict[int | None, list[_Call]] = {window: [] for window in layout.windows}
        self._queries: list[Any] = []
        self._results: list[list[tuple[int, int]]] = [[] for _ in places]
        most = _PADDING_ON_CPU if layout.device.type == "cpu" else _PADDING_ON_ACCELERATOR
        for slab, by_slot in readers.items():
            for slots in _ranges(by_slot, most):
                self._add_call(slab, slots, by_slot, [starts.get((slab, s), 0) for s in slots])
        self._sizes = [len(queries) for queries in self._queries]
        self._gather = upload(np.concatenate(self._queries), layout.device)
        self._index_results()

    def attend(
        self, layer: int, query: Tensor, new: Tensor, scale: float, softcap: float | None = None
    ) -> Tensor:
        self._check()
        for layers, tokens, where in self._writes:
            layers[layer].index_put_(where, new if tokens is None else new[tokens])
        width = self._layout.width
        queries = query.reshape(-1, width).index_select(0, self._gather)
        kernel = self._layout.kernel if softcap is None else _unfused
        outputs, totals = [], []
        calls = self._calls[self._layout.windows[layer]]
        for call, part in zip(calls, queries.split_with_sizes(self._sizes), strict=True):
            keys, values = call.keys[layer], call.values[layer]
            output, total = kernel(part.view(call.shape), keys, values, call.mask, scale, softcap)
            outputs.append(output.reshape(-1, width))
            totals.append(total.reshape(-1))
        scores = torch.cat(totals).take(self._merge)
        if self._absent is not None:
            scores += self._absent
        weights = scores.softmax(0).to(queries.dtype).unsqueeze(-1)
        return torch.embedding(torch.cat(outputs), self._merge).mul_(weights).sum(0)

    def _write(self, slab: Slab, entries: list[tuple[int, int, int]]) -> tuple[Any, ...]:
        tokens, *where = upload(np.array(entries).T.copy(), self._layout.device)
        layers = slab.data.permute(1, 0, 4, 2, 3, 5).unbind()
        return layers, None if len(entries) == len(self._places) else tokens, where

    def _add_call(self, slab: Slab, slots: range, by_slot: _Readers, starts: list[int]) -> None:
        """Plan one call. Query heads that share a key head are stacked, so no key is repeated."""
        layout = self._layout
        heads, group = layout.heads, layout.query_heads // layout.heads
        most = max(len(by_slot.get(slot, ())) for slot in slots)
        first, padded = sum(map(len, self._queries)), []
        filler = by_slot[slots[0]][:1]
        for slot in slots:
            own = by_slot.get(slot, [])
            for number, (token, _) in enumerate(own):
                self._results[token].append((first + number * group, most * group))
            padded.append(own + (own[:1] or filler) * (most - len(own)))
            first += heads * most * group
        tokens, ends = np.array(padded).transpose(2, 0, 1)
        head = np.arange(layout.query_heads).reshape(heads, 1, group)
        self._queries.append((tokens[:, None, :, None] * layout.query_heads + head).ravel())

        shape = (len(slots), heads, most * group, layout.width)
        for window, calls in self._calls.items():
            begins = np.zeros_like(ends)
            if window is not None:
                begins = (self._places[tokens] - np.array(starts)[:, None] - window + 1).clip(0)
            high = int(ends.max())
            low = min(int(begins.min()), high - 1)
            mask = None
            if begins.max() > low or ends.min() < high:
                mask = self._mask(begins - low, ends - low, high - low)
            keys, values = slab.data[slots.start : slots.stop, :, :, :, low:high].unbind(2)
            calls.append(_Call(shape, keys.unbind(1), values.unbind(1), mask))

    def _mask(self, begins: Any, ends: Any, length: int) -> Tensor:
        layout = self._layout
        bounds = np.stack((begins, ends))
        if ends.shape[1] > 1:
            bounds = bounds.repeat(layout.query_heads // layout.heads, axis=2)
        begin, end = upload(bounds[:, :, None, :, None], layout.device)
        keys = torch.arange(length + -length % _MASK_ALIGNMENT, device=layout.device)
        hidden: Tensor = (keys < begin) | (keys >= end) if begins.any() else keys >= end
        return hidden.to(layout.dtype).mul_(_MASKED)[..., :length]

    def _index_results(self) -> None:
        """List where each query's results are. Short chains repeat one, which gets no weight."""
        layout = self._layout
        counts = np.array([len(results) for results in self._results])
        depth = int(counts.max())
        padded = [results + results[:1] * (depth - len(results)) for results in self._results]
        first, stride = np.array(padded).transpose(2, 1, 0)[..., None, None]
        group = np.arange(layout.query_heads // layout.heads)
        merge = first + stride * np.arange(layout.heads)[:, None] + group
        self._merge = upload(np.ascontiguousarray(merge).reshape(depth, -1), layout.device)
        self._absent = None
        if counts.min() < depth:
            absent = np.where(np.arange(depth)[:, None] < counts, 0, -np.inf)
            self._absent = upload(absent.repeat(layout.query_heads, 1), layout.device, torch.float)


AttentionPlan = LockstepPlan | MixedPlan
"""Holds the indexes and masks of one forward pass, which all layers use."""
current_plan: ContextVar[AttentionPlan] = ContextVar("current_plan")


def attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Follow the current plan, as an attention function of transformers."""
    rows, heads, length, width = query.shape
    new = torch.stack((key.transpose(1, 2), value.transpose(1, 2)), dim=2).flatten(0, 1)
    scale = width**-0.5 if scaling is None else scaling
    output = current_plan.get().attend(module.layer_idx, query.transpose(1, 2), new, scale, softcap)
    return output.reshape(rows, length, heads, width), None


def _ranges(by_slot: _Readers, most_padding: int) -> Iterator[range]:
    """Split the slots that are read into ranges, each of which needs little padding."""
    first, *others = sorted(by_slot)
    last, widest, total = first, len(by_slot[first]), len(by_slot[first])
    for slot in others:
        count = len(by_slot[slot])
        if (slot + 1 - first) * max(widest, count) - total - count > most_padding:
            yield range(first, last + 1)
            first, widest, total = slot, 0, 0
        last, widest, total = slot, max(widest, count), total + count
    yield range(first, last + 1)


def working_kernel(head: Tensor) -> Any:
    """Return a kernel that gives the output and the log-sum-exp, which torch's public one hides.

    The fused one is tried on `head`, as a GPU may lack it: a T4 has none for bfloat16.
    """
    kernel = _KERNELS.get(head.device.type, _unfused)
    try:
        kernel(head, head, head, None, 1.0, None)
    except RuntimeError:
        return _unfused
    return kernel


def _on_cpu(query: Tensor, key: Tensor, value: Tensor, mask: Any, scale: float, _: Any) -> Any:
    return torch._scaled_dot_product_flash_attention_for_cpu(
        query, key, value, attn_mask=mask, scale=scale
    )


def _on_cuda(query: Tensor, key: Tensor, value: Tensor, mask: Any, scale: float, _: Any) -> Any:
    if query.dtype == torch.float64 or query.shape[-1] % 8:
        return _unfused(query, key, value, mask, scale, None)
    bias = None if mask is None else mask.expand(*query.shape[:3], -1)
    output, total, *_ = torch._scaled_dot_product_efficient_attention(
        query, key, value, bias, True, scale=scale
    )
    return output, total[..., : query.shape[2]]


def _unfused(
    query: Tensor, key: Tensor, value: Tensor, mask: Any, scale: float, softcap: float | None
) -> Any:
    scores = ((query * scale) @ key.mT).to(torch.promote_types(query.dtype, torch.float32))
    if softcap is not None:
        scores = scores.div_(softcap).tanh_().mul_(softcap)
    if mask is not None:
        scores += mask
    return scores.softmax(-1).to(value.dtype) @ value, scores.logsumexp(-1)


_KERNELS = {"cpu": _on_cpu, "cuda": _on_cuda}
