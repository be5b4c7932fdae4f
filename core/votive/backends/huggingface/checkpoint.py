"""Loads a model: its configuration and tokenizer first, and its weights when they are needed."""

from __future__ import annotations

import copy
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
import transformers

from votive.backends.huggingface.settings import Settings
from votive.errors import BackendError, VotiveError
from votive.support.checks import encodable
from votive.support.threads import after_fork

# Loading changes process-wide state in torch and transformers, such as the default dtype.
_LOADING = threading.RLock()
_WINDOW_FIELDS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
# A tokenizer with no limit reports a huge one.
_NO_LIMIT = 10**9


class Checkpoint:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        model = settings.model
        self.source: str = model if isinstance(model, str) else getattr(model, "name_or_path", "")
        self.label = self.source or type(model).__name__
        with loading(self.label):
            self.config: Any = self._read_config() if isinstance(model, str) else model.config
            reader = self._read_tokenizer()
        self.processor: Any = reader if hasattr(reader, "image_processor") else None
        self.tokenizer: Any = getattr(reader, "tokenizer", reader)
        self.window = settings.context_window or self._stated_window()

    @property
    def has_vision(self) -> bool:
        return hasattr(self.config, "vision_config") or (
            type(self.config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        )

    def count_tokens(self, text: str) -> int:
        return len(self.token_ids(text))

    def token_ids(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(encodable(text), add_special_tokens=False, verbose=False))

    @cached_property
    def added_tokens(self) -> dict[str, int]:
        return dict(self.tokenizer.get_added_vocab())

    @cached_property
    def special_tokens(self) -> dict[int, str]:
        added = self.tokenizer.added_tokens_decoder.items()
        return {number: token.content for number, token in added if token.special}

    def decode(self, tokens: list[int], *, special: bool = False) -> str:
        return str(
            self.tokenizer.decode(
                tokens, skip_special_tokens=not special, clean_up_tokenization_spaces=False
            )
        )

    def _read_config(self) -> Any:
        location = self.settings.location
        config = transformers.AutoConfig.from_pretrained(self.source, **location)
        for name in config.architectures or ():
            head = getattr(transformers, name, None)
            if "For" in name and head is not None and not head.can_generate():
                raise BackendError(
                    f"{self.label} is a {name}, which does not write text. Choose a causal, "
                    "encoder-decoder or vision-language model.",
                    fatal=True,
                )
        return config

    def _read_tokenizer(self) -> Any:
        given = self.settings.tokenizer
        if given is not None and not isinstance(given, str):
            if not hasattr(given, "apply_chat_template"):
                raise BackendError(
                    "tokenizer must be a transformers tokenizer or processor, or the name of one, "
                    f"not a {type(given).__name__}.",
                    fatal=True,
                )
            # Calling a tokenizer resets its padding and truncation, so leave the user's alone.
            return copy.deepcopy(given)
        location = self.settings.location
        if given:
            # The model's revision and subfolder mean nothing in another repository.
            location = {k: v for k, v in location.items() if k not in ("revision", "subfolder")}
        auto: Any = transformers.AutoProcessor if self.has_vision else transformers.AutoTokenizer
        reader = auto.from_pretrained(given or self.source, **location)
        tokenizer = getattr(reader, "tokenizer", reader)
        # Where the files are missing, transformers builds a tokenizer of special tokens alone.
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
            raise BackendError(
                f"{given or self.label} holds no tokenizer. Save one there, or give tokenizer=.",
                fatal=True,
            )
        return reader

    def _stated_window(self) -> int | None:
        text = self.config.get_text_config()
        stated = [getattr(text, field, None) for field in _WINDOW_FIELDS]
        stated.append(self.tokenizer.model_max_length)
        return next((n for n in stated if isinstance(n, int) and 0 < n < _NO_LIMIT), None)


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__


@contextmanager
def loading(label: str) -> Iterator[None]:
    """Load one thing at a time, and turn any failure into a plain, fatal error."""
    with _LOADING:
        try:
            yield
        except VotiveError:
            raise
        except Exception as error:
            raise BackendError(_explained(label, error), fatal=True) from error


def _unlock(_: object) -> None:
    """A forked process lacks the thread that was loading."""
    global _LOADING
    _LOADING = threading.RLock()


after_fork(loading, _unlock)


def _explained(label: str, error: Exception) -> str:
    said = one_line(error)
    if "trust_remote_code" in str(error):
        return (
            f"{label} needs code from its repository. If you trust it, set trust_remote_code=True."
        )
    if os.path.isdir(label):
        if not os.path.isfile(os.path.join(label, "config.json")):
            return f"The folder {label!r} holds no config.json. Give one made by save_pretrained."
    elif "gated" in said:
        return f"{label} is gated. Accept its terms on huggingface.co, and set HF_TOKEN."
    elif any(sign in said for sign in ("valid model identifier", "connect to", "Can't load the c")):
        return (
            f"Cannot find the model {label!r}: it is not a folder, and the Hugging Face hub "
            "did not return it. Check the name and the connection, and set HF_TOKEN for a "
            "private model."
        )
    return f"Cannot load {label}: {said}"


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
