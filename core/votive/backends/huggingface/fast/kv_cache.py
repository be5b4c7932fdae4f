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
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_SMALLEST_CAPACITY = 32


class CacheSpan(NamedTuple):
    """Names the first `length` tokens of a segment."""

    segment: Segment
    length: int


class Segment:
    """Holds the keys and values of consecutive tokens, which follow those of the spans `before`."""

    slab: Slab
    slot: int

    def __init__(
        self, before: Sequence[CacheSpan], tokens: Sequence[int] = (), shift: int = 0
    ) -> None:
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

    def extend(self, spans: Sequence[CacheSpan]) -> None:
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
    kernel: Any
    """The attention kernel that works for this device, type and width."""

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


# A shared prefix adds an attention call to every step, so long replies need a longer one to gain.
_SHORTEST_PREFIX = range(16, 65)
_MOST_SPANS = 8
# A longer prompt is worth an attention call of its own, and is stored without padding.
_LONGEST_STACKED_ON_CPU = 256
_LONGEST_STACKED_ON_ACCELERATOR = 2048
_RECENT_PROMPTS = 4
_RECENT_BYTES = 2**30


class CachedPrompt:
    """Names a prompt's segments. Once they are computed, it has its first reply token's logits."""

    def __init__(self, segment: Segment, tokens: Sequence[int]) -> None:
        self.spans = (*segment.before, CacheSpan(segment, len(tokens) - segment.start))
        self.tokens = np.array(tokens)
        self.logits: Tensor | None = None


class CachedPrompts:
    """Makes prompts. With `keep_recent`, the last few outlive their questions, for later ones."""

    def __init__(self, layout: Layout, *, keep_recent: bool) -> None:
        self._layout, self._keep_recent = layout, keep_recent
        self.slabs = Slabs(layout)
        self._segments: weakref.WeakSet[Segment] = weakref.WeakSet()
        self._of_text: weakref.WeakKeyDictionary[CachedPrompt, None] = weakref.WeakKeyDictionary()
        self._recent: list[CachedPrompt] = []

    @property
    def nbytes(self) -> int:
        return sum(segment.slab.capacity for segment in self._segments) * self._layout.token_bytes

    def of_text(self, tokens: list[int], steps: int, *, borrow: bool = True) -> CachedPrompt:
        """Return a prompt that reuses the longest prefix held. The rest is yet to be computed."""
        wanted = np.array(tokens)
        matches = ((_common_length(held.tokens, wanted), held) for held in self._of_text if borrow)
        length, prompt = max(matches, key=lambda m: (m[0], -len(m[1].tokens)), default=(0, None))
        if prompt is None or not length == len(tokens) == len(prompt.tokens):
            before = [] if prompt is None else self._prefix(prompt, length, len(tokens), steps)
            segment = Segment(before, tokens[sum(span.length for span in before) :])
            self._place(segment)
            prompt = CachedPrompt(segment, tokens)
            self._of_text[prompt] = None
        if self._keep_recent:
            self._remember(prompt)
        return prompt

    def of_cache(self, tokens: list[int], cache: Any, logits: Tensor, shift: int) -> CachedPrompt:
        """Copy a prompt from transformers' cache. It lends no prefix, as it may hold images."""
        segment = Segment((), tokens, shift)
        self._place(segment)
        segment.filled = len(tokens)
        for stored, layer in zip(segment.data, cache.layers, strict=True):
            # A layer with a sliding window has kept only the last tokens.
            first = len(tokens) - layer.keys.shape[2]
            stored[0, :, first:], stored[1, :, first:] = layer.keys[0], layer.values[0]
        prompt = CachedPrompt(segment, tokens)
        prompt.logits = logits
        return prompt

    def forget_recent(self) -> None:
        self._recent = []

    def detach_recent(self) -> None:
        """Move the recent prompts out of shared slabs, which can then be freed."""
        for prompt in self._recent:
            for segment, _ in prompt.spans:
                self.slabs.place_alone(segment, len(segment.tokens))

    def _prefix(self, prompt: CachedPrompt, common: int, total: int, steps: int) -> list[CacheSpan]:
        # Each prompt computes its own last token, which gives its logits.
        left = min(common, total - 1, len(prompt.tokens) - 1)
        shortest = min(max(steps, _SHORTEST_PREFIX[0]), _SHORTEST_PREFIX[-1])
        spans = []
        for segment, length in prompt.spans[: _MOST_SPANS - 1]:
            if left < shortest:
                break
            spans.append(CacheSpan(segment, min(length, left)))
            left -= length
            self.slabs.place_alone(segment, len(segment.tokens))
        return spans

    def _place(self, segment: Segment) -> None:
        on_cpu, length = self._layout.device.type == "cpu", len(segment.tokens)
        if length > (_LONGEST_STACKED_ON_CPU if on_cpu else _LONGEST_STACKED_ON_ACCELERATOR):
            self.slabs.place_alone(segment, length)
        else:
            self.slabs.place([(segment, segment, length)])
        self._segments.add(segment)

    def _remember(self, prompt: CachedPrompt) -> None:
        recent = [prompt, *(p for p in self._recent if p is not prompt)][:_RECENT_PROMPTS]
        while _tokens_held(recent) * self._layout.token_bytes > _RECENT_BYTES:
            recent.pop()
        self._recent = recent


def _tokens_held(prompts: Sequence[CachedPrompt]) -> int:
    return sum(len(s.tokens) for s in {span.segment for p in prompts for span in p.spans})


def _common_length(first: Any, second: Any) -> int:
    length = min(len(first), len(second))
    different = np.flatnonzero(first[:length] != second[:length])
    return int(different[0]) if len(different) else length
