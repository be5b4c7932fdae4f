"""From what a component is given in place of an LLM to a Voter."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from llama_index.core.llms import LLM
from llama_index.votive.backend import LlamaIndexBackend

from votive import AnswerType, Backend, Voter, VotiveError

Model = LLM | Backend[Any] | str
Models = Voter | Model | Sequence[Model]


def as_voter(
    models: Models, options: Mapping[str, Any], default_answer: type[AnswerType[Any]]
) -> Voter:
    """`options` are the Voter's keywords. `default_answer` applies only to bare models."""
    known = list(inspect.signature(Voter).parameters)[1:]
    for name in options:
        if name not in known:
            raise VotiveError(f"Unknown argument {name!r}. Those for the vote are {known}.")
    if isinstance(models, Voter):
        return models.replace(**options) if options else models
    listed: Any = models if isinstance(models, list | tuple) else [models] if models else []
    backends = [LlamaIndexBackend(model) if isinstance(model, LLM) else model for model in listed]
    return Voter(backends, **{**options, "answer": options.get("answer") or default_answer()})
