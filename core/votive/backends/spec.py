"""From strings such as "openai:NAME" and "hf:NAME_OR_FOLDER" to backends."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from votive.backends.base import Backend
from votive.backends.hosts import NAMED_SERVERS, connection_settings
from votive.errors import ConfigError
from votive.support.surrogates import encodable


def as_backend(model: object, **settings: Mapping[str, Any]) -> Backend[Any]:
    """Return `model` as a backend. `settings` holds a string's arguments, as `openai` and `hf`.

    Those under `openai` apply to every provider that is reached through `OpenAIBackend`.
    """
    backend = _named(model, settings) if isinstance(model, str) else model
    if not isinstance(backend, Backend):
        raise ConfigError(
            f"A model must be a backend or a string such as 'openai:NAME', not a "
            f"{type(model).__name__}. Wrap a function in FunctionBackend, a LangChain model in "
            "LangChainBackend, or a LlamaIndex LLM in LlamaIndexBackend."
        )
    if not isinstance(name := getattr(backend, "name", None), str):
        raise ConfigError(f"The backend {type(model).__name__} needs a `name`, as a string.")
    if name != encodable(name):  # no Result with it could be saved
        raise ConfigError(f"The model's name {name!r:.80} is not valid Unicode. Give it another.")
    return backend


def _named(model: str, settings: Mapping[str, Mapping[str, Any]]) -> Backend[Any]:
    provider, _, name = (part.strip() for part in model.partition(":"))
    if name and provider in NAMED_SERVERS:
        from votive.backends.openai import OpenAIBackend

        own = {} if provider == "openai" else connection_settings(NAMED_SERVERS[provider])
        return OpenAIBackend(name, **{**settings.get("openai", {}), **own})
    if name and provider == "hf":
        from votive.backends.huggingface import HuggingFaceBackend

        return HuggingFaceBackend(name, **settings.get("hf", {}))
    raise ConfigError(
        f"Unknown model {model!r}. Write 'openai:NAME' or 'hf:NAME_OR_FOLDER'. In place of openai, "
        f"you can name {', '.join(list(NAMED_SERVERS)[1:])}."
    )
