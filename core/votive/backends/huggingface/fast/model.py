"""Applies every optimisation of this package that suits a model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from votive.backends.huggingface.fast.batched import BatchedModel
from votive.backends.huggingface.fast.decode_layer import join_projections, simplify_layers
from votive.backends.huggingface.fast.matmul import Int8Linear, can_pack, pack, transpose_if_faster
from votive.backends.huggingface.fast.replica import can_replicate, replicate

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


@dataclass(frozen=True)
class FastModel:
    """Holds an optimised model, whose modules votive may change."""

    model: Any
    batched: BatchedModel | None
    """Runs many questions at once. It is None for an untested architecture."""
    is_int8: bool


def is_known(config: Any) -> bool:
    """Return whether this is a tested architecture, implemented by transformers itself."""
    text = config.get_text_config().model_type
    return (
        config.model_type in TEXT_MODELS | VISION_MODELS
        and (text in TEXT_MODELS or text == f"{config.model_type}_text")
        and type(config).__module__.startswith("transformers.models.")
    )


def optimise(model: Any, *, owned: bool, int8: bool = False) -> FastModel | None:
    """Optimise an `owned` model in place, or a replica of any other. Return None if unsupported."""
    if not can_replicate(model):
        return None
    if not owned:
        model = replicate(model)
    known = is_known(model.config)
    # A joined or packed copy of a user's weights would double their memory and miss any training.
    if known and owned:
        join_projections(model)
    if known and owned and can_pack():
        pack(model, int8=int8)
    else:
        transpose_if_faster(model)
    batched = BatchedModel(model, owned=owned) if known else None
    if batched is not None and owned:
        simplify_layers(batched.decoder)
    return FastModel(model, batched, any(type(m) is Int8Linear for m in model.modules()))
