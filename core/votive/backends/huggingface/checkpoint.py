"""Loads a model's configuration, tokenizer and processor, but not its weights."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import transformers

from votive.backends.huggingface.settings import Settings
from votive.errors import BackendError, VotiveError
from votive.support.surrogates import encodable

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
