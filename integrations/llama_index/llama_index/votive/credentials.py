"""Telling an LLM's credentials from its settings, to keep them out of errors and pickles."""

from __future__ import annotations

import re
from collections.abc import Mapping
from enum import Enum
from functools import partial
from types import FunctionType
from typing import Any

from llama_index.core.llms import LLM
from llama_index.core.prompts import BasePromptTemplate

from votive import VotiveError

_SECRET_NAME = re.compile(
    r"(api|access|subscription)[_-]?key|secret|password|credential|authorization|headers$"
    r"|(^|[_-])(key|auth|(?<![eb]os_)(?<!pad_)token)$",
    re.IGNORECASE,
)
_URL_LOGIN = re.compile(r"^(\w+://)([^/\s]+)@")
# These serve the process that made them.
_NOT_SETTINGS = {"callback_manager", "rate_limiter"}
_HARMLESS = (int, float, Enum, type, FunctionType, BasePromptTemplate)


class Keyless:
    """Unpickles as a new LLM with the settings of `llm`, which must then find its own key.

    An LLM's own pickle holds its key, and making it strips attributes from the original.
    """

    def __init__(self, llm: LLM) -> None:
        self.llm = llm

    def __reduce__(self) -> tuple[Any, ...]:
        given = sorted(self.llm.model_fields_set - _NOT_SETTINGS)
        settings = _public({name: getattr(self.llm, name) for name in given})
        return partial(type(self.llm), **settings), ()


def settings_of(llm: LLM) -> dict[str, object]:
    """Everything that may hold a credential of the LLM, of one inside it, or of its client."""
    settings = {k: settings_of(v) if isinstance(v, LLM) else v for k, v in vars(llm).items()}
    return settings | {"client_key": getattr(getattr(llm, "_client", None), "api_key", None)}


def _public(value: Any) -> Any:
    if isinstance(value, LLM):
        return Keyless(value)
    if isinstance(value, Mapping):
        return {k: _public(v) for k, v in value.items() if not _SECRET_NAME.search(str(k))}
    if type(value) in (list, tuple):
        return type(value)(map(_public, value))
    if type(value) is str:
        return _URL_LOGIN.sub(r"\1", value)
    if value is None or isinstance(value, _HARMLESS):
        return value
    raise VotiveError(
        f"The LLM holds a {type(value).__name__}, which may hold weights or keys, so its "
        "LlamaIndexBackend cannot be pickled. Build the Voter in the process that uses it."
    )
