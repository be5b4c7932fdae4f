"""Apply a component's arguments: build its Voter, and find the passages of `passages_from`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from votive.answers.base import AnswerType
from votive.errors import ConfigError
from votive.question import Question
from votive.voter import ARGUMENTS, Voter, config_of

_VOTER_ARGUMENTS = tuple(name for name in ARGUMENTS if name != "models")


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
    - `default_answer`: makes the answer type if neither the options nor the Voter have one. With
      `claims` the Voter picks its own, and with a calibration it keeps the one that was fitted.
    """
    known = {*own_arguments, *_VOTER_ARGUMENTS}
    if unknown := sorted(options.keys() - known):
        raise ConfigError(
            f"Unknown argument {unknown[0]!r}. Pass the Voter or the models first, and then any "
            f"of: {', '.join(sorted(known))}."
        )
    settings = {name: options[name] for name in _VOTER_ARGUMENTS if name in options}
    if isinstance(models, Voter):
        voter = models.replace(**settings) if settings else models
    else:
        listed = models if isinstance(models, list | tuple) else [models] if models else []
        voter = Voter([wrap(model) for model in listed], **settings)
    config = config_of(voter)
    fitted = isinstance(models, Voter) and config_of(models).calibration is not None
    if default_answer is None or "answer" not in config.defaults or config.claims or fitted:
        return voter
    return voter.replace(answer=default_answer())


_TAG = r"<([A-Za-z_][\w.:-]*)>"


def check_passages_from(where: object) -> None:
    if not (isinstance(where, str) and (where in ("system", "tools") or re.fullmatch(_TAG, where))):
        raise ConfigError(
            f"passages_from must be 'system', 'tools' or a tag such as '<context>', not "
            f"{where!r:.80}."
        )


def find_passages(question: Question, where: str) -> list[str]:
    """Return the passages in the question's prompt.

    `where` is "system" for the system messages, "tools" for the results of tools, or a tag such as
    "<context>" for the text of each such element. The model's own earlier replies never count.
    """
    check_passages_from(where)
    turns = Question(question.prompt).messages()
    if where in ("system", "tools"):
        role = "system" if where == "system" else "tool"
        return [turn.content for turn in turns if turn.role == role]
    name = where[1:-1]
    opening = re.compile(rf"<{re.escape(name)}(?:\s[^<>]*)?>")
    found = []
    for turn in turns:
        if turn.role != "assistant":
            # An opening tag that is only mentioned, as in "Use the <context> below", is skipped.
            closed = (opening.split(part) for part in turn.content.split(f"</{name}>")[:-1])
            found += [parts[-1] for parts in closed if len(parts) > 1]
    return found
