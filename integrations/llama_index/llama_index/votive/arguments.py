"""Check the arguments that the LlamaIndex components share, and build their Voter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from llama_index.core.llms import LLM
from llama_index.votive.backend import LlamaIndexBackend

from votive import Backend, ConfigError, Voter
from votive.chat.arguments import build_voter
from votive.chat.replies import ReplyPolicy

Model = LLM | Backend[Any] | str
Models = Voter | Model | Sequence[Model]


def as_voter(models: Models, options: Mapping[str, Any], *, drop_in: bool = False) -> Voter:
    """Build a Voter with the keywords `options`."""
    return build_voter(models, options, wrap=_wrap, drop_in=drop_in)


def checked_policy(abstain_message: str, own_words: bool | None) -> ReplyPolicy:
    # LlamaIndex prints an empty response as "None", and an agent takes it for a fault.
    if abstain_message == "":
        raise ConfigError("abstain_message must be a sentence, not ''.")
    return ReplyPolicy(abstain_message, own_words)


def _wrap(model: object) -> object:
    return LlamaIndexBackend(model) if isinstance(model, LLM) else model
