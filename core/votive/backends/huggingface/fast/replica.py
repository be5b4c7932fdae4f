"""Copies a model's modules but shares its weights, so votive can change the copy freely."""

from __future__ import annotations

import copy
from typing import Any

import torch
from transformers import PreTrainedConfig


def can_replicate(model: torch.nn.Module) -> bool:
    """Return False if offloading or compiling has bound a `forward` to the original module."""
    return not any(
        "forward" in vars(module) or vars(module).get("_compiled_call_impl") is not None
        for module in model.modules()
    )


def replicate(model: torch.nn.Module) -> Any:
    """Return a copy in evaluation mode, with its own modules, hooks and configuration."""
    copies = {id(module): object.__new__(type(module)) for module in model.modules()}
    configs: dict[int, Any] = {}
    for module in model.modules():
        state = vars(copies[id(module)])
        for name, value in list(vars(module).items()):
            if isinstance(value, PreTrainedConfig):
                value = copy.deepcopy(value, configs)
            elif isinstance(value, dict | set):
                value = copy.copy(value)
            state[name] = value
        state["_modules"] = {name: copies.get(id(child)) for name, child in module._modules.items()}
        state["training"] = False
        if "rope_type" in state:
            # Rotary embeddings that adapt to the length rewrite their frequencies in place.
            state["_buffers"] = copy.deepcopy(state["_buffers"])
    return copies[id(model)]
