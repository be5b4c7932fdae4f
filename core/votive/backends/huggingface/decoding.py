"""Decodes the replies to one prompt, for each kind of model that cannot mix questions.

All start as the prompt's one row. A step names each new row's parent, so a finished row is dropped
by leaving it out, and a row forks by being named twice.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from votive.backends.huggingface.transfers import upload

Forward = Callable[..., tuple[Tensor, Any]]
"""Runs a model on keyword inputs, and gives the last position's logits and the cache."""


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
            self._select(upload(indexes, self._device))
            self._count = len(indexes)
        return self._extend(tokens[:, None])

    @abstractmethod
    def _select(self, parents: Tensor) -> None: ...

    @abstractmethod
    def _extend(self, tokens: Tensor) -> Tensor: ...


class CachedRows(Rows):
    """Decodes with a cache of any kind. `carried` inputs are the same for all rows and steps."""

    def __init__(
        self, device: torch.device, forward: Forward, cache: Any, carried: dict[str, Tensor]
    ) -> None:
        super().__init__(device)
        self._forward, self._cache, self._carried = forward, cache, carried

    def _select(self, parents: Tensor) -> None:
        self._cache.reorder_cache(parents)

    def _extend(self, tokens: Tensor) -> Tensor:
        carried = {name: _for_all(value, len(tokens)) for name, value in self._carried.items()}
        logits, self._cache = self._forward(input_ids=tokens, cache=self._cache, **carried)
        return logits


class RecomputedRows(Rows):
    """Recomputes whole rows: at every step if the model has no cache, or else only once.

    The single recomputation is at `length`, where a model switches from short to long rotary
    frequencies, which invalidates every cached key.
    """

    def __init__(self, forward: Forward, prompt: Tensor, cache: Any, length: int | None) -> None:
        super().__init__(prompt.device)
        self._forward, self._tokens, self._cache, self._length = forward, prompt, cache, length

    def _select(self, parents: Tensor) -> None:
        self._tokens = self._tokens[parents]
        if self._cache is not None:
            self._cache.reorder_cache(parents)

    def _extend(self, tokens: Tensor) -> Tensor:
        self._tokens = torch.cat((self._tokens, tokens), dim=1)
        if self._cache is None or self._tokens.shape[1] == self._length:
            tokens, self._cache = self._tokens, None
        logits, self._cache = self._forward(input_ids=tokens, cache=self._cache)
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
