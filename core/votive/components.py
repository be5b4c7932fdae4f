"""Code that the components of every framework share. `votive.adapters` exports it."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from pydantic import BaseModel, Field

from votive.answers.base import AnswerType
from votive.backends.abstaining import abstain_sentence
from votive.errors import ConfigError
from votive.result import Result
from votive.voter import Voter

_VOTER_ARGUMENTS = tuple(name for name in inspect.signature(Voter).parameters if name != "models")
_TOP_LEVEL_KEYS = ("answer", "confidence", "calibrated", "abstained", "abstain_reason")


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
    if default_answer is not None and settings.get("answer") is None:
        settings["answer"] = default_answer()
    listed = models if isinstance(models, list | tuple) else [models] if models else []
    return Voter([wrap(model) for model in listed], **settings)


def vote_metadata(result: Result[Any]) -> dict[str, Any]:
    """Describe a Result in JSON values, for the metadata of a framework's message or response.

    The samples are left out, so that losing replies are neither streamed nor checkpointed.
    """
    vote = json.loads(result.model_dump_json(exclude={"samples", "text"}))
    return {
        **{name: vote[name] for name in _TOP_LEVEL_KEYS},
        "warnings": [warning.code for warning in result.warnings],
        "vote": vote,
    }


# The arguments of a tool that votes. A docstring here would be sent to the agent, in the schema.
class ToolArguments(BaseModel):
    question: str = Field(description="The whole question, with every fact needed to answer it.")
    choices: list[str] | None = Field(
        default=None, description="The possible answers, if it must be one of two or more."
    )


def tool_report(result: Result[Any], details: Iterable[str] = ()) -> str:
    """Write what a tool returns to an agent: the answer, its confidence, then the `details`.

    Each entry is kept to one line, so that a model's or a document's text cannot add an entry.
    """
    reason = result.abstain_reason
    lines = [f"Answer: {result}" if reason is None else abstain_sentence(reason)]
    # Agreement that the documents do not say would read as confidence in an answer.
    if reason in (None, "low_confidence"):
        votes = f"{result.candidates[0].votes} of {len(result.samples)} samples agree"
        meaning = "the chance that it is right" if result.calibrated else "a measure of agreement"
        lines.append(f"Confidence: {result.confidence:.2f} ({votes}; {meaning})")
    return "\n".join(" ".join(line.split()) for line in (*lines, *details))
