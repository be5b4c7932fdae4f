"""Holds each prompt once, and finds the prefixes that prompts have in common."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from votive.backends.huggingface.fast.kv_cache import Layout, Segment, Slabs, Span

# A shared prefix adds an attention call to every step, so long replies need a longer one to gain.
_SHORTEST_PREFIX = range(16, 65)
_MOST_SPANS = 8
# A longer prompt is worth an attention call of its own, and is stored without padding.
_LONGEST_STACKED_ON_CPU = 256
_LONGEST_STACKED_ON_ACCELERATOR = 2048
_RECENT_PROMPTS = 4
_RECENT_BYTES = 2**30


class Prompt:
    """Names a prompt's segments. Once they are computed, it has its first reply token's logits."""

    def __init__(self, segment: Segment, tokens: Sequence[int]) -> None:
        self.spans = (*segment.before, Span(segment, len(tokens) - segment.start))
        self.tokens = np.array(tokens)
        self.logits: Tensor | None = None


class Prompts:
    """Makes prompts. With `keep_recent`, the last few outlive their questions, for later ones."""

    def __init__(self, layout: Layout, *, keep_recent: bool) -> None:
        self._layout, self._keep_recent = layout, keep_recent
        self.slabs = Slabs(layout)
        self._segments: weakref.WeakSet[Segment] = weakref.WeakSet()
        self._of_text: weakref.WeakKeyDictionary[Prompt, None] = weakref.WeakKeyDictionary()
        self._recent: list[Prompt] = []

    @property
    def nbytes(self) -> int:
        return sum(segment.slab.capacity for segment in self._segments) * self._layout.token_bytes

    def of_text(self, tokens: list[int], steps: int, *, borrow: bool = True) -> Prompt:
        """Return a prompt that reuses the longest prefix held. The rest is yet to be computed."""
        wanted = np.array(tokens)
        matches = ((_common_length(held.tokens, wanted), held) for held in self._of_text if borrow)
        length, prompt = max(matches, key=lambda m: (m[0], -len(m[1].tokens)), default=(0, None))
        if prompt is None or not length == len(tokens) == len(prompt.tokens):
            before = [] if prompt is None else self._prefix(prompt, length, len(tokens), steps)
            segment = Segment(before, tokens[sum(span.length for span in before) :])
            self._place(segment)
            prompt = Prompt(segment, tokens)
            self._of_text[prompt] = None
        if self._keep_recent:
            self._remember(prompt)
        return prompt

    def of_cache(self, tokens: list[int], cache: Any, logits: Tensor, shift: int) -> Prompt:
        """Copy a prompt from transformers' cache. It lends no prefix, as it may hold images."""
        segment = Segment((), tokens, shift)
        self._place(segment)
        segment.filled = len(tokens)
        for stored, layer in zip(segment.data, cache.layers, strict=True):
            # A layer with a sliding window has kept only the last tokens.
            first = len(tokens) - layer.keys.shape[2]
            stored[0, :, first:], stored[1, :, first:] = layer.keys[0], layer.values[0]
        prompt = Prompt(segment, tokens)
        prompt.logits = logits
        return prompt

    def forget_recent(self) -> None:
        self._recent = []

    def detach_recent(self) -> None:
        """Move the recent prompts out of shared slabs, which can then be freed."""
        for prompt in self._recent:
            for segment, _ in prompt.spans:
                self.slabs.place_alone(segment, len(segment.tokens))

    def _prefix(self, prompt: Prompt, common: int, total: int, steps: int) -> list[Span]:
        # Each prompt computes its own last token, which gives its logits.
        left = min(common, total - 1, len(prompt.tokens) - 1)
        shortest = min(max(steps, _SHORTEST_PREFIX[0]), _SHORTEST_PREFIX[-1])
        spans = []
        for segment, length in prompt.spans[: _MOST_SPANS - 1]:
            if left < shortest:
                break
            spans.append(Span(segment, min(length, left)))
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

    def _remember(self, prompt: Prompt) -> None:
        recent = [prompt, *(p for p in self._recent if p is not prompt)][:_RECENT_PROMPTS]
        while _tokens_held(recent) * self._layout.token_bytes > _RECENT_BYTES:
            recent.pop()
        self._recent = recent


def _tokens_held(prompts: Sequence[Prompt]) -> int:
    return sum(len(s.tokens) for s in {span.segment for p in prompts for span in p.spans})


def _common_length(first: Any, second: Any) -> int:
    length = min(len(first), len(second))
    different = np.flatnonzero(first[:length] != second[:length])
    return int(different[0]) if len(different) else length
