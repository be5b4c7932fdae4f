"""From strings such as "openai:NAME" and "hf:NAME_OR_FOLDER" to backends."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from votive.backends.base import Backend
from votive.backends.hosts import NAMED_SERVERS, connection_settings
from votive.errors import ConfigError


def as_backend(model: object, **settings: Mapping[str, Any]) -> Backend[Any]:
    """Return `model` as a backend. `settings` holds a string's arguments, as `openai` and `hf`.

    Those under `openai` apply to every provider that is reached through `OpenAIBackend`.
    """
    if isinstance(model, Backend):
        if not isinstance(getattr(model, "name", None), str):
            raise ConfigError(f"The backend {type(model).__name__} needs a `name`, as a string.")
        return model
    if not isinstance(model, str):
        raise ConfigError(
            f"A model must be a backend or a string such as 'openai:NAME', not a "
            f"{type(model).__name__}. Wrap a function in FunctionBackend, a LangChain model in "
            "LangChainBackend, or a LlamaIndex LLM in LlamaIndexBackend."
        )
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
