"""What a recording keeps of a backend: enough to notice a change, and to write its code."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from votive.backends.base import Backend
from votive.backends.huggingface.backend import HuggingFaceBackend
from votive.backends.openai.backend import OpenAIBackend
from votive.backends.openai.endpoint import OPENAI_URL
from votive.errors.redaction import without_secret_fields
from votive.recording.recording import as_path


def sampling_of(model: Backend[Any]) -> dict[str, Any]:
    """The backend's own settings that shape a sample, by name.

    Keys are left out, as they may be renewed. Other text is hashed, as it may be secret too.
    """
    return {
        name: value if isinstance(value, int | float) else _hashed(value)
        for name, value in without_secret_fields(model.sampling, set()).items()
        if value not in (None, {}, [])
    }


def spec_of(model: Backend[Any]) -> str | None:
    """The string that makes such a backend, if one does."""
    if sampling_of(model):
        return None
    if isinstance(model, OpenAIBackend):
        return None if model._connection.endpoint.azure else f"openai:{model.model}"
    if isinstance(model, HuggingFaceBackend):
        settings = model._settings
        folder = str(as_path(model.name).absolute())
        plain = not (settings.tokenizer or settings.model_kwargs or settings.trust_remote_code)
        if plain and settings.model in (model.name, folder):
            return f"hf:{model.name}"
    return None


def has_own_server(model: Backend[Any]) -> bool:
    """Whether its string alone would send the questions elsewhere."""
    if not isinstance(model, OpenAIBackend):
        return False
    endpoint = model._connection.endpoint
    return endpoint.url_was_given and endpoint.url != OPENAI_URL


def reads_prompt_once(model: Backend[Any]) -> bool:
    """Whether only a question's first round pays for the prompt."""
    return isinstance(model, HuggingFaceBackend)


def _hashed(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=lambda other: type(other).__name__)
    return f"hash {hashlib.sha256(text.encode()).hexdigest()[:8]}"
