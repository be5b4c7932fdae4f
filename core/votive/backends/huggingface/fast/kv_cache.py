"""Stores keys and values in segments: a prompt, the rest of one after a prefix, or a reply.

Segments of a similar size lie side by side in one tensor, a slab, so that one attention call serves
them all with little padding. A segment is freed when nothing refers to it, and a slab when it has
no segment left. Any thread may drop a reference, but only one at a time may call anything here.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

_SMALLEST_CAPACITY = 32


class Span(NamedTuple):
    """Names the first `length` tokens of a segment."""

    segment: Segment
    length: int


class Segment:
    """Holds the keys and values of consecutive tokens, which follow those of the spans `before`."""

    slab: Slab
    slot: int

    def __init__(self, before: Sequence[Span], tokens: Sequence[int] = (), shift: int = 0) -> None:
        self.before = tuple(before)
        self.start = sum(span.length for span in before)
        self.tokens = tokens
        """A prompt's tokens, known before they are computed. A reply lists none."""
        self.shift = shift
        """Added to the rotary positions, as images take fewer positions than tokens in Qwen-VL."""
        self.filled = 0

    @property
    def data(self) -> Tensor:
        """Return a view of shape [layer, key or value, head, token, width]."""
        return self.slab.data[self.slot, :, :, :, : self.filled]

    def extend(self, spans: Sequence[Span]) -> None:
        """Append a copy of other segments' keys and values. Its slot must have room for them."""
        for segment, length in spans:
            self.filled += length
            self.data[:, :, :, -length:] = segment.data[:, :, :, :length]


@dataclass(frozen=True)
class Layout:
    layers: int
    query_heads: int
    heads: int
    width: int
    dtype: torch.dtype
    device: torch.device
    windows: tuple[int | None, ...]
    """Each layer's sliding window."""

    @property
    def token_bytes(self) -> int:
        return self.layers * 2 * self.heads * self.width * self.dtype.itemsize


class Slab:
    def __init__(self, layout: Layout, capacity: int) -> None:
        self.capacity = capacity
        shape = (0, layout.layers, 2, layout.heads, capacity, layout.width)
        self.data = torch.empty(shape, dtype=layout.dtype, device=layout.device)
        self._slots: list[weakref.ref[Segment]] = []

    def add(self, segments: Sequence[Segment], sources: Sequence[Segment]) -> None:
        """Give each segment a slot that holds a copy of its source, which may be itself."""
        self.compact(room=len(segments))
        for segment, source in zip(segments, sources, strict=True):
            slot, filled = len(self._slots), source.filled
            if filled:
                self.data[slot, :, :, :, :filled] = source.data
            # Padding is masked, but a masked NaN would still spread.
            self.data[slot, :, :, :, filled:] = 0
            segment.slab, segment.slot, segment.filled = self, slot, filled
            self._slots.append(weakref.ref(segment))

    def compact(self, room: int = 0) -> None:
        """Close the gaps that segments have left, and resize to have `room` for more."""
        live = [s for ref in self._slots if (s := ref()) is not None and s.slab is self]
        if len(live) < len(self._slots):
            gaps = sorted(set(range(len(live))) - {segment.slot for segment in live})
            for gap, segment in zip(gaps, reversed(live), strict=False):
                self.data[gap] = self.data[segment.slot]
                segment.slot = gap
            self._slots = [weakref.ref(s) for s in sorted(live, key=lambda s: s.slot)]
        needed = len(live) + room
        if not needed <= len(self.data) <= 4 * needed:
            data = self.data.new_empty(needed + len(live) // 2, *self.data.shape[1:])
            data[: len(live)] = self.data[: len(live)]
            self.data = data


class Slabs:
    """Keeps one slab for each size of segment. Sizes double, so at most half is padding."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._by_capacity: weakref.WeakValueDictionary[int, Slab] = weakref.WeakValueDictionary()

    def place(self, requests: Sequence[tuple[Segment, Segment, int]]) -> None:
        """For each (segment, source, length), copy the source to a slot that fits the length."""
        by_capacity = defaultdict(list)
        for segment, source, length in requests:
            capacity = max(_SMALLEST_CAPACITY, 1 << (length - 1).bit_length())
            by_capacity[capacity].append((segment, source))
        for capacity, pairs in by_capacity.items():
            slab = self._by_capacity.get(capacity) or Slab(self._layout, capacity)
            self._by_capacity[capacity] = slab
            slab.add(*zip(*pairs, strict=True))

    def place_alone(self, segment: Segment, length: int) -> None:
        """Move a segment to a slab of its own, unless it has one."""
        slab = getattr(segment, "slab", None)
        if slab is None or slab is self._by_capacity.get(slab.capacity):
            Slab(self._layout, length).add([segment], [segment])

    def compact(self) -> None:
        for slab in list(self._by_capacity.values()):
            slab.compact()
