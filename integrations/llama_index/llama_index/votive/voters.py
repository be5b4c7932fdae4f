"""Build the Voter of a LlamaIndex component from its constructor's arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from llama_index.core.llms import LLM
from llama_index.votive.backend import LlamaIndexBackend

from votive import AnswerType, Backend, Voter
from votive.chat.voters import build_voter

Model = LLM | Backend[Any] | str
Models = Voter | Model | Sequence[Model]


def as_voter(
    models: Models, options: Mapping[str, Any], default_answer: type[AnswerType[Any]] | None
) -> Voter:
    """Build a Voter with the keywords `options`. `default_answer` applies only to bare models."""
    return build_voter(models, options, wrap=_wrap, default_answer=default_answer)


def _wrap(model: object) -> object:
    return LlamaIndexBackend(model) if isinstance(model, LLM) else model
