"""Decodes rows from a prompt's prefill, through transformers' own cache.

A step names each new row's parent, so a finished row is dropped by leaving it out, and a row forks
by being named twice. Only `PaddedRows` can mix questions. The others all start as one prompt's row.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from votive.backends.huggingface import devices
from votive.backends.huggingface.prompting import Inputs

Forward = Callable[..., tuple[Tensor, Any]]
"""Runs a model on keyword inputs, and gives the last position's logits and the cache."""

# The fields of a cache's layers that `_joined` knows: these have an entry for each token,
_PER_TOKEN = ("keys", "values")
# this has one for each group of tokens, and leaves out the padding,
_PER_GROUP = "compressed_states"
# and these have one size, however long the row is.
_PER_ROW = ("conv_states", "recurrent_states", "compression_tails")


@dataclass(frozen=True, eq=False)
class Prefill:
    """Holds the model's state after reading a prompt. Decoding never changes it."""

    inputs: Inputs
    logits: Tensor
    """Holds the logits of the reply's first token, as one row."""
    cache: Any
    encoded: Tensor | None = None
    """The output of an encoder-decoder model's encoder."""
    offset: Tensor | None = None
    """Holds the position shift that images cause in Qwen-VL and similar models."""

    @property
    def length(self) -> int:
        return int(self.inputs["input_ids"].shape[1])

    @cached_property
    def nbytes(self) -> int:
        # A sliding window is a view, which keeps the keys of the whole prompt alive.
        return sum(tensor.untyped_storage().nbytes() for _, tensor in _tensors(self.cache))

    @cached_property
    def can_pad(self) -> bool:
        """Return whether all that the cache holds is of a kind that `_joined` knows."""
        known = {*_PER_TOKEN, _PER_GROUP, *_PER_ROW}
        return (
            type(self.cache) is DynamicCache
            and all(
                type(layer).__module__ == DynamicCache.__module__ for layer in self.cache.layers
            )
            and {name for name, _ in _tensors(self.cache)} <= known
            # Some models keep an image in the cache, beside the prompt's tokens.
            and all(
                cast(Any, layer).get_seq_length() == self.length
                for layer in self.cache.layers
                if getattr(layer, "keys", None) is not None
            )
        )

    def row_bytes(self, tokens: int) -> int:
        """Estimate the memory of a row of this many tokens, with its copy of the prompt."""
        cache, total = getattr(self.cache, "self_attention_cache", self.cache), 0
        for layer in getattr(cache, "layers", ()):
            kept = min(tokens, getattr(layer, "sliding_window", tokens))
            for name, tensor in _tensors(layer):
                if name in _PER_TOKEN:
                    total += tensor.nbytes // tensor.shape[-2] * kept
                elif name == _PER_GROUP:
                    total += tensor.nbytes * tokens // self.length
                else:
                    total += tensor.nbytes
        return devices.row_bytes(total, self.logits.shape[-1])


def _tensors(held: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """List the states in a cache or a part of one, each with the name of its field."""
    if isinstance(held, Tensor):
        if held.ndim > 1 and held.numel():
            yield name, held
    elif isinstance(held, dict | list | tuple):
        for part in held.values() if isinstance(held, dict) else held:
            yield from _tensors(part, name)
    elif not isinstance(held, type):
        for field, part in getattr(held, "__dict__", {}).items():
            yield from _tensors(part, field)


class PaddedRows:
    """Decodes rows of any prompts in one cache, as if `generate` had padded them on the left.

    Each prompt is computed alone, so no padding ever enters a recurrent state.
    """

    def __init__(self, device: torch.device, forward: Forward) -> None:
        self._device, self._forward = device, forward
        self._cache: Any = None
        self._rows: list[tuple[int, int]] = []
        """Each row's length, and the shift of its positions."""

    def step(self, parents: Sequence[Any], tokens: Tensor) -> Tensor:
        """Build row i from `parents[i]`, a row's index or a Prefill, plus `tokens[i]`."""
        if list(parents) != list(range(len(self._rows))):
            self._select(parents)
        (shortest, _), (longest, _) = min(self._rows), max(self._rows)
        lengths, shifts = torch.split(devices.upload(self._rows, self._device), 1, 1)
        inputs = {"input_ids": tokens[:, None], "position_ids": lengths + shifts}
        if shortest < longest:
            columns = torch.arange(longest + 1, device=self._device)
            inputs["attention_mask"] = (columns >= longest - lengths).long()
        logits, self._cache = self._forward(**inputs, cache=self._cache)
        self._rows = [(length + 1, shift) for length, shift in self._rows]
        return logits

    def _select(self, parents: Sequence[Any]) -> None:
        caches, rows = ([self._cache] if self._rows else []), self._rows.copy()
        places: dict[Prefill, int] = {}
        for prompt in parents:
            if isinstance(prompt, Prefill) and prompt not in places:
                places[prompt] = len(rows)
                caches.append(prompt.cache)
                rows.append((prompt.length, 0 if prompt.offset is None else int(prompt.offset)))
        indexes = [places.get(parent, parent) for parent in parents]
        self._rows = [rows[index] for index in indexes]
        chosen, (longest, _) = devices.upload(indexes, self._device), max(self._rows)
        self._cache = copy.copy(caches[0])
        self._cache.layers = [copy.copy(layer) for layer in caches[0].layers]
        for layer, *parts in zip(self._cache.layers, *(c.layers for c in caches), strict=True):
            for name in vars(layer):
                held = [getattr(part, name) for part in parts]
                setattr(layer, name, _joined(name, held, chosen, longest))


def _joined(name: str, parts: list[Any], rows: Tensor, length: int) -> Any:
    """Join one field of several caches, and take these `rows`, of which `length` is the longest."""
    first = parts[0]
    if isinstance(first, dict):
        return {key: _joined(name, [part[key] for part in parts], rows, length) for key in first}
    if name.startswith("cumulative_length"):
        return torch.full_like(first, length) if isinstance(first, Tensor) else length
    if not isinstance(first, Tensor) or first.ndim < 2:
        return first
    if name not in _PER_ROW:
        # A negative amount cuts off the padding that only a departed row needed.
        width = min(length, max(part.shape[-2] for part in parts))
        amounts = [width - part.shape[-2] for part in parts]
        parts = [
            torch.nn.functional.pad(part, (0, 0, n, 0) if name in _PER_TOKEN else (0, 0, 0, n))
            if n
            else part
            for part, n in zip(parts, amounts, strict=True)
        ]
    whole = torch.cat(parts) if len(parts) > 1 else parts[0]
    return whole.index_select(0, rows.to(whole.device))


class Rows(ABC):
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._count = 1

    def step(self, parents: Sequence[Any], tokens: Tensor) -> Tensor:
        """Build row i from `parents[i]` plus `tokens[i]`, and return each row's next logits.

        A parent is a row's index or, at the first step, the prompt.
        """
        indexes = [parent if isinstance(parent, int) else 0 for parent in parents]
        if indexes != list(range(self._count)):
            self._select(devices.upload(indexes, self._device))
            self._count = len(indexes)
        return self._extend(tokens[:, None])

    @abstractmethod
    def _select(self, parents: Tensor) -> None: ...

    @abstractmethod
    def _extend(self, tokens: Tensor) -> Tensor: ...


class CachedRows(Rows):
    """Decodes with a cache of any kind. Without one, every step computes the whole rows again.

    So does the step at `outdated_at` tokens, where a model switches from short to long rotary
    frequencies, which invalidates every cached key.
    """

    def __init__(self, forward: Forward, prompt: Prefill, outdated_at: int | None = None) -> None:
        super().__init__(prompt.inputs["input_ids"].device)
        self._forward, self._outdated_at = forward, outdated_at
        self._tokens, self._cache = prompt.inputs["input_ids"], copy.deepcopy(prompt.cache)
        # A reply sees the images that the prompt's last token sees.
        mask = prompt.inputs.get("cross_attention_mask")
        self._carried = {} if mask is None else {"cross_attention_mask": mask[:, -1:]}

    def _select(self, parents: Tensor) -> None:
        self._tokens = self._tokens[parents]
        if self._cache is not None:
            self._cache.reorder_cache(parents)
        # MiniMax keeps these beside its layers, where `reorder_cache` misses them.
        for layer, state in enumerate(states := getattr(self._cache, "linear_cache", [])):
            states[layer] = state[parents.to(state.device)] if len(state) else state

    def _extend(self, tokens: Tensor) -> Tensor:
        self._tokens = torch.cat((self._tokens, tokens), dim=1)
        if self._cache is None or self._tokens.shape[1] == self._outdated_at:
            tokens, self._cache = self._tokens, None
        carried = {name: _for_all(value, len(tokens)) for name, value in self._carried.items()}
        logits, self._cache = self._forward(input_ids=tokens, cache=self._cache, **carried)
        return logits


class EncoderDecoderRows(Rows):
    """Decodes rows that share one copy of the encoder's output, keys and values."""

    def __init__(self, forward: Forward, encoded: Tensor, cache: Any) -> None:
        super().__init__(encoded.device)
        self._forward, self._encoded = forward, encoded
        cross = copy.copy(cache.cross_attention_cache)
        cross.layers = [copy.copy(layer) for layer in cross.layers]
        self._cache: Any = EncoderDecoderCache(copy.deepcopy(cache.self_attention_cache), cross)

    def _select(self, parents: Tensor) -> None:
        self._cache.self_attention_cache.reorder_cache(parents)
        for layer in self._cache.cross_attention_cache.layers:
            if layer.is_initialized:
                layer.keys = _for_all(layer.keys, len(parents))
                layer.values = _for_all(layer.values, len(parents))

    def _extend(self, tokens: Tensor) -> Tensor:
        states: Any = _for_all(self._encoded, len(tokens))
        logits, _ = self._forward(
            decoder_input_ids=tokens, encoder_outputs=BaseModelOutput(states), cache=self._cache
        )
        return logits


def _for_all(tensor: Tensor, rows: int) -> Tensor:
    return tensor[:1].expand(rows, *tensor.shape[1:])
