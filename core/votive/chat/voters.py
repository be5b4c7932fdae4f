"""Build a component's Voter from its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from votive.answers.base import AnswerType
from votive.errors import ConfigError
from votive.voter import Voter

_VOTER_ARGUMENTS = tuple(name for name in inspect.signature(Voter).parameters if name != "models")


def build_voter(
    models: object,
    options: Mapping[str, Any],
    *,
    wrap: Callable[[Any], Any],
    default_answer: Callable[[], AnswerType[Any]] | None = None,
    own_arguments: Collection[str] = (),
) -> Voter:
    """Build a component's Voter from a Voter, one model or a list of models.

    - `options`: the component's keyword arguments. Those of Voter are applied, to a copy if a Voter
      was given. Those in `own_arguments` are skipped, and any other raises ConfigError.
    - `wrap`: turns one of the framework's models into a backend, and returns anything else as is.
    - `default_answer`: makes the answer type when models, not a Voter, are given without `answer`.
      With `claims`, the Voter picks its own.
    """
    known = {*own_arguments, *_VOTER_ARGUMENTS}
    if unknown := sorted(options.keys() - known):
        raise ConfigError(
            f"Unknown argument {unknown[0]!r}. Pass the Voter or the models first, and then any "
            f"of: {', '.join(sorted(known))}."
        )
    settings = {name: options[name] for name in _VOTER_ARGUMENTS if name in options}
    if isinstance(models, Voter):
        return models.replace(**settings) if settings else models
    if default_answer is not None and settings.get("answer") is None and not settings.get("claims"):
        settings["answer"] = default_answer()
    listed = models if isinstance(models, list | tuple) else [models] if models else []
    return Voter([wrap(model) for model in listed], **settings)
