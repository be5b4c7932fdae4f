"""Telling an LLM's credentials from its settings, to keep them out of errors and pickles."""

from __future__ import annotations

from functools import partial
from typing import Any

from llama_index.core.llms import LLM
from llama_index.core.prompts import BasePromptTemplate

from votive.backends.pickling import public_settings

# These serve the process that made them.
_NOT_SETTINGS = {"callback_manager", "rate_limiter"}


class Keyless:
    """Unpickles as a new LLM with the settings of `llm`, which must then find its own key.

    An LLM's own pickle holds its key, and making it strips attributes from the original.
    """

    def __init__(self, llm: LLM) -> None:
        self.llm = llm

    def __reduce__(self) -> tuple[Any, ...]:
        given = sorted(self.llm.model_fields_set - _NOT_SETTINGS)
        settings = {name: getattr(self.llm, name) for name in given}
        kind = type(self.llm)
        return partial(kind, **public_settings(settings, kind.__name__, _picklable)), ()


def settings_of(llm: LLM) -> dict[str, object]:
    """Collect all that may hold a credential of the LLM, of one inside it, or of its client."""
    settings = {k: settings_of(v) if isinstance(v, LLM) else v for k, v in vars(llm).items()}
    return settings | {"client_key": getattr(getattr(llm, "_client", None), "api_key", None)}


def _picklable(value: object) -> object:
    if isinstance(value, LLM):
        return Keyless(value)
    return value if isinstance(value, BasePromptTemplate) else None
