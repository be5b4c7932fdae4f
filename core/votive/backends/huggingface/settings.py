"""Holds and validates the arguments of a HuggingFaceBackend, without importing torch."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from votive.errors import ConfigError
from votive.support.checks import check_count, check_number, make_plain

DEFAULT_MAX_TOKENS = 512

_DTYPES = ("auto", "float32", "float64", "bfloat16", "float16", "int8")
_DEVICE = re.compile(r"(cpu|cuda|mps|xpu|npu|hpu)(:\d+)?")
_WHICH_WEIGHTS = ("revision", "subfolder", "gguf_file")
# The arguments of `from_pretrained` that say where the files are, and so apply to all of them.
_LOCATION = (*_WHICH_WEIGHTS, "token", "cache_dir", "local_files_only")
_FLAG_DEFAULTS = {"trust_remote_code": False, "constrain": True}
_SAMPLING = ("top_k", "top_p", "repetition_penalty", "processor_kwargs", "template_kwargs")


@dataclass(frozen=True)
class Settings:
    model: Any
    """A name on the hub, the absolute path of a folder, or a model object."""
    tokenizer: Any
    device: str | None
    device_map: Any
    dtype: str | None
    batch_size: int | None
    context_window: int | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    trust_remote_code: bool
    model_kwargs: Mapping[str, Any]
    processor_kwargs: Mapping[str, Any]
    template_kwargs: Mapping[str, Any]
    constrain: bool

    def __post_init__(self) -> None:
        for name in ("device", "dtype"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(value).removeprefix("torch."))
        make_plain(self)
        for name in ("batch_size", "context_window", "top_k"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if self.top_p is not None:
            check_number("top_p", self.top_p, most=1)
        if self.repetition_penalty is not None:
            check_number("repetition_penalty", self.repetition_penalty, least=0.01)
        for name in _FLAG_DEFAULTS:
            if not isinstance(value := getattr(self, name), bool):
                raise ConfigError(f"{name} must be True or False, not {value!r}.")
        if self.dtype is not None and self.dtype not in _DTYPES:
            raise ConfigError(f"dtype must be one of {', '.join(_DTYPES)}, not {self.dtype!r}.")
        if self.device is not None and not _DEVICE.fullmatch(self.device):
            raise ConfigError(
                f"device must be one such as 'cpu', 'cuda', 'cuda:1' or 'mps', not "
                f"{self.device!r}. Leave it out to take the best one."
            )
        if self.device is not None and self.device_map is not None:
            raise ConfigError("Give either device or device_map, not both.")
        for name in ("model_kwargs", "processor_kwargs", "template_kwargs"):
            if not isinstance(value := getattr(self, name) or {}, Mapping):
                raise ConfigError(f"{name} must be a dict, not {type(value).__name__}.")
            object.__setattr__(self, name, dict(value))
        if not isinstance(self.model, str):
            self._check_model_object()

    @property
    def location(self) -> dict[str, Any]:
        """Return the arguments that every `from_pretrained` call needs."""
        given = {key: self.model_kwargs[key] for key in _LOCATION if key in self.model_kwargs}
        return {"trust_remote_code": self.trust_remote_code, **given}

    @property
    def sampling(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in _SAMPLING}
        if self.dtype == "int8":
            own["dtype"] = self.dtype
        if not self.constrain:
            own["constrain"] = False
        return own | {name: self.model_kwargs.get(name) for name in _WHICH_WEIGHTS}

    def portable(self) -> Settings:
        """Return a copy that can be pickled, without the access token."""
        if not isinstance(self.model, str):
            raise ConfigError(
                "A HuggingFaceBackend that was given a model object cannot be pickled, as a pickle "
                "carries no weights. Save the model and its tokenizer with save_pretrained, and "
                "give the backend that folder."
            )
        kept = {key: value for key, value in self.model_kwargs.items() if key != "token"}
        return replace(self, model_kwargs=kept)

    def for_saving(self) -> dict[str, Any] | None:
        """Return the arguments that were given, or None if a file cannot safely hold them."""
        if not (isinstance(self.model, str) and isinstance(self.tokenizer, str | None)):
            return None
        given = {
            name: value
            for name, value in vars(self.portable()).items()
            if value is not None and value is not _FLAG_DEFAULTS.get(name) and value != {}
        }
        try:
            json.dumps(given)
        except TypeError:
            return None
        return None if settings_that_run_code(given) else given

    def _check_model_object(self) -> None:
        if not all(hasattr(self.model, name) for name in ("config", "forward", "generate")):
            raise ConfigError(
                "model must be a name on the Hugging Face hub, a folder, or a transformers model "
                f"that can generate, not a {type(self.model).__name__}. For a pipeline, give "
                "pipe.model and tokenizer=pipe.tokenizer."
            )
        for name in ("device", "device_map", "dtype", "model_kwargs"):
            if getattr(self, name):
                raise ConfigError(
                    f"{name} applies to a model that votive loads, and a model object is used as "
                    f"it is. Leave {name} out, or give the model's name or folder."
                )
        if self.tokenizer is None and not getattr(self.model, "name_or_path", ""):
            raise ConfigError("This model was not loaded by name, so give its tokenizer= too.")


def settings_that_run_code(arguments: Mapping[str, Any]) -> list[str]:
    """Name the arguments of a backend that could make transformers run code from a checkpoint."""
    loading = dict(arguments.get("model_kwargs") or {})
    if loading.get("attn_implementation") in ("eager", "sdpa", "flash_attention_2"):
        del loading["attn_implementation"]
    risky = [name for name in loading if name not in _LOCATION]
    if arguments.get("trust_remote_code") or "trust_remote_code" in (
        arguments.get("processor_kwargs") or ()
    ):
        risky.append("trust_remote_code")
    return risky


def fast_paths_enabled() -> bool:
    """Read VOTIVE_HF_FAST, which turns off everything in `fast` when it is 0."""
    value = os.environ.get("VOTIVE_HF_FAST", "").strip().lower()
    if value in ("0", "false", "no", "off"):
        return False
    if value in ("", "1", "true", "yes", "on"):
        return True
    raise ConfigError(f"The environment variable VOTIVE_HF_FAST must be 0 or 1, not {value!r:.40}.")


def located(source: Any) -> Any:
    """Return a folder as an absolute path, and a hub name or an object unchanged."""
    if not isinstance(source, str | os.PathLike):
        return source
    text = os.fsdecode(source).strip()
    if not text:
        raise ConfigError("The model's name is empty. Give a Hugging Face name or a folder.")
    path = Path(os.path.expanduser(text))
    if os.path.isdir(path):
        return str(path.absolute())
    if os.path.isfile(path):
        raise ConfigError(
            f"{text!r} is a file. Give the folder that holds the model's config.json."
        )
    # A hub name is NAME or OWNER/NAME.
    if not isinstance(source, str) or text[0] in "./~" or "\\" in text or text.count("/") > 1:
        raise ConfigError(
            f"The model folder {text[:200]!r} does not exist. Give a folder that does, or a "
            "Hugging Face name such as 'HuggingFaceTB/SmolLM2-360M-Instruct'."
        )
    return text
