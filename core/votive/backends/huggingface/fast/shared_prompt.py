"""Attention over one copy of the prompt's keys and values, for all rows.

A row's scores against the prompt and against its own reply are computed apart and share one
softmax, which is the same sum as over a copy of the prompt followed by the reply. The prompt is
stored once and read once a step, by one matmul for all rows.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface
from transformers.cache_utils import Cache, DynamicLayer, DynamicSlidingWindowLayer

from votive.backends.huggingface.fast.replica import replicate

# Each of these is tested against an uncached pass. Attention sinks, position biases, chunked masks
# and compressed keys are not computed here, so untested architectures are left out.
TEXT_MODELS = frozenset(
    {
        *("cohere", "gemma", "gemma2", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama"),
        *("mistral", "mixtral", "olmo2", "phi", "phi3", "qwen2", "qwen2_moe", "qwen3"),
        *("qwen3_moe", "smollm3", "starcoder2"),
    }
)
VISION_MODELS = frozenset({"gemma3", "idefics3", "llava", "qwen2_vl", "smolvlm"})

_ATTENTION = "votive_shared_prompt"
_FIRST_CAPACITY = 32


def is_known(config: Any) -> bool:
    """Return whether this is a tested architecture, implemented by transformers itself."""
    text = config.get_text_config().model_type
    return (
        config.model_type in TEXT_MODELS | VISION_MODELS
        and (text in TEXT_MODELS or text == f"{config.model_type}_text")
        and type(config).__module__.startswith("transformers.models.")
    )


def decoder_for(model: Any) -> Any:
    """Return a replica of a known `model` that decodes from a `shared_cache`."""
    AttentionInterface.register(_ATTENTION, attend)
    decoder = replicate(model)
    decoder.config._attn_implementation = _ATTENTION
    return decoder


def can_share(cache: Any) -> bool:
    return isinstance(cache, Cache) and all(
        type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in cache.layers
    )


def shared_cache(prompt: Any) -> Cache:
    """Return a one-row cache that continues from `prompt` and leaves its contents unchanged."""
    return Cache(layers=[_Layer(layer) for layer in prompt.layers])


class _Layer(DynamicLayer):
    """Caches one layer. `keys` and `values` hold only the replies, with spare capacity."""

    keys: Any
    values: Any

    def __init__(self, prompt: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # The matmul is faster with column-major keys, so store the single copy that way.
        prompt.keys = prompt.keys.mT.contiguous().mT
        self.prompt_keys: Tensor = prompt.keys[0].mT
        self.prompt_values: Tensor = prompt.values[0]
        self.window: int | None = getattr(prompt, "sliding_window", None)
        self.is_sliding = self.window is not None
        self.is_initialized = True
        self.keys, self.values = prompt.keys[:, :, :0], prompt.values[:, :, :0]
        self.prompt_length: int = prompt.get_seq_length()
        self.length = 0

    def get_seq_length(self) -> int:
        return self.prompt_length + self.length

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        if self.length == self.keys.shape[2]:
            room = (0, 0, 0, max(_FIRST_CAPACITY, self.length // 2))
            self.keys = torch.nn.functional.pad(self.keys, room)
            self.values = torch.nn.functional.pad(self.values, room)
        self.keys.narrow(2, self.length, 1).copy_(key_states)
        self.values.narrow(2, self.length, 1).copy_(value_states)
        self.length += 1
        seen = min(self.length, self.window or self.length)
        keys = self.keys.narrow(2, self.length - seen, seen)
        # The keys are all that every architecture hands from its cache to its attention.
        keys.layer = self
        return keys, self.values.narrow(2, self.length - seen, seen)

    def visible_prompt(self) -> tuple[Tensor, Tensor]:
        if self.window is None:
            return self.prompt_keys, self.prompt_values
        start = max(0, self.prompt_values.shape[1] + self.length - self.window)
        return self.prompt_keys[:, :, start:], self.prompt_values[:, start:]


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Any,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    softcap: float | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """Attend for one step. Query heads that share a key head are stacked, so no key is repeated."""
    prompt_keys, prompt_values = key.layer.visible_prompt()
    rows, heads, _, width = query.shape
    groups, length = prompt_values.shape[:2]
    stacked = heads // groups
    query = (query * (width**-0.5 if scaling is None else scaling)).reshape(rows, groups, -1, width)

    by_group = query.transpose(0, 1).reshape(groups, rows * stacked, width)
    on_prompt = torch.bmm(by_group, prompt_keys).view(groups, rows, stacked, length)
    on_reply = query @ key.transpose(2, 3)
    scores = torch.cat((on_prompt, on_reply.transpose(0, 1)), dim=-1)
    if softcap is not None:
        scores = torch.tanh(scores / softcap) * softcap
    precise = torch.promote_types(scores.dtype, torch.float32)
    weights = scores.softmax(-1, dtype=precise).to(value.dtype)

    from_prompt = torch.bmm(weights[..., :length].contiguous().flatten(1, 2), prompt_values)
    output = weights[..., length:].transpose(0, 1) @ value
    output += from_prompt.view(groups, rows, stacked, -1).transpose(0, 1)
    return output.reshape(rows, 1, heads, -1), None
