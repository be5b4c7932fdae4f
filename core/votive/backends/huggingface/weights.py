"""Loading a model's weights, on the best device and in a dtype that is fast there."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from votive.backends.huggingface.checkpoint import Checkpoint, loading
from votive.errors import BackendError


def load_model(checkpoint: Checkpoint) -> Any:
    settings = checkpoint.settings
    if not isinstance(settings.model, str):
        return settings.model
    options = {**settings.location, **settings.model_kwargs}
    if settings.device_map is not None:
        options["device_map"] = settings.device_map
    with loading(checkpoint.label), no_progress_bar(), _no_warning_of_untied_t5(checkpoint):
        device = _device(settings.device, options.get("device_map"))
        if device.type != "cpu":
            # Straight onto the device: a quantised model cannot be moved there afterwards.
            options.setdefault("device_map", device)
        quantised = "quantization_config" in options or getattr(
            checkpoint.config, "quantization_config", None
        )
        if settings.dtype == "int8":
            options["dtype"] = default_dtype(device)  # the runner converts it
        elif settings.dtype or not {"dtype", "torch_dtype"} & options.keys():
            options["dtype"] = settings.dtype or ("auto" if quantised else default_dtype(device))
        model, report = _auto_class(checkpoint).from_pretrained(
            checkpoint.source, output_loading_info=True, **options
        )
    if missing := sorted(report["missing_keys"]):
        raise BackendError(
            f"{checkpoint.label} lacks weights that writing text needs, such as {missing[0]}. "
            "Choose a checkpoint with a language-model head.",
            fatal=True,
        )
    return model


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def default_dtype(device: torch.device) -> torch.dtype:
    """Pick a fast dtype. Most CPUs emulate half precision, several times slower than float32."""
    if device.type == "cpu":
        return torch.float32
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] < 8:
        return torch.float16
    if device.type == "mps" and not torch.backends.mps.is_macos_or_newer(14, 0):
        return torch.float16
    return torch.bfloat16


def _device(named: str | None, device_map: Any) -> torch.device:
    if named is None:
        places = device_map.values() if isinstance(device_map, dict) else [device_map]
        on_host = all(str(place) in ("cpu", "disk") for place in places)
        return torch.device("cpu") if on_host else best_device()
    device = torch.device(named)
    if device.type != "cpu":
        kind = getattr(torch, device.type, None)
        if kind is None or (device.index or 0) >= kind.device_count():
            raise BackendError(
                f"torch finds no device {named!r} here. Leave device out to take the best one.",
                fatal=True,
            )
    return device


def _auto_class(checkpoint: Checkpoint) -> Any:
    if type(checkpoint.config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    if checkpoint.config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForCausalLM


@contextmanager
def _no_warning_of_untied_t5(checkpoint: Checkpoint) -> Iterator[None]:
    """Hide the advice to untie flan-t5's weights. Its config already does."""

    def is_needed(record: logging.LogRecord) -> bool:
        return "t5" not in checkpoint.config.model_type or "NOT tie" not in record.getMessage()

    logger = logging.getLogger("transformers.modeling_utils")
    logger.addFilter(is_needed)
    try:
        yield
    finally:
        logger.removeFilter(is_needed)


@contextmanager
def no_progress_bar() -> Iterator[None]:
    """Hide the bar for reading weights. The hub's bars for downloads stay, as those take long."""
    previous = transformers.logging.set_tqdm_hook(
        lambda bar, args, kwargs: bar(*args, **{**kwargs, "disable": True})
    )
    try:
        yield
    finally:
        transformers.logging.set_tqdm_hook(previous)
