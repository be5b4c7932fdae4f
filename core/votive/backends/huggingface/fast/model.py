"""Applies every optimisation of this package that suits a model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from votive.backends.huggingface.fast.decode_layer import simplify_layers
from votive.backends.huggingface.fast.matmul import can_pack, pack, transpose_if_faster
from votive.backends.huggingface.fast.replica import can_replicate, replicate
from votive.backends.huggingface.fast.shared_prompt import (
    can_share,
    decoder_for,
    is_known,
    shared_cache,
)


@dataclass(frozen=True)
class FastModel:
    """Holds an optimised model, whose modules votive may change."""

    model: Any
    decoder: Any
    """Decodes from one shared copy of the prompt. It is None for an untested architecture."""

    def can_share(self, cache: Any) -> bool:
        """Return whether `decoder` can continue from this prompt cache."""
        return self.decoder is not None and can_share(cache)

    def shared_cache(self, cache: Any) -> Any:
        """Return a cache for `decoder` that reads the prompt's cache without copying it."""
        return shared_cache(cache)


def optimise(model: Any, *, owned: bool) -> FastModel | None:
    """Optimise an `owned` model in place, or a replica of any other. Return None if unsupported."""
    if not can_replicate(model):
        return None
    if not owned:
        model = replicate(model)
    known = is_known(model.config)
    # A packed copy of a user's weights would double their memory, and miss later training.
    if known and owned and can_pack():
        pack(model)
    else:
        transpose_if_faster(model)
    decoder = decoder_for(model) if known else None
    if decoder is not None and owned:
        simplify_layers(decoder)
    return FastModel(model, decoder)
