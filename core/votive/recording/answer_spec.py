"""An answer type as JSON, so that a recording can be analysed without the code that made it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import votive
from votive.answers.base import AnswerType
from votive.recording.recording import as_text


def describe_answer(answer: AnswerType[Any]) -> dict[str, Any]:
    """Never by `repr`: that of a user's function may hold anything, a key included."""
    kind = type(answer)
    spec: dict[str, Any] = {"type": kind.__name__}
    if not kind.__module__.startswith("votive."):
        return spec | {"own": True}
    if isinstance(answer, votive.Choice):
        spec["options"] = [as_text(option) for option in answer.options]
        if any(descriptions := [option.description for option in answer._options]):
            spec["descriptions"] = descriptions
        if not answer.letters:
            spec["letters"] = False
    elif isinstance(answer, votive.Structured):
        spec |= {"model": answer.model.__name__, "fields": answer.fields and list(answer.fields)}
    elif isinstance(answer, votive.Semantic):
        if isinstance(answer.judge, votive.EntailmentJudge):
            spec["entailment"] = answer.judge.model
        elif callable(answer.judge):
            spec["own"] = True
    if isinstance(answer.instruction, str | None):
        spec["instruction"] = answer.instruction
    return spec


def build_answer(spec: Mapping[str, Any] | None) -> AnswerType[Any] | None:
    """None for a type that is, or holds, the user's own code."""
    if not spec or spec.get("own"):
        return None
    instruction = spec.get("instruction", ...)
    match spec["type"]:
        case "Text":
            return votive.Text(instruction=instruction)
        case "Number":
            return votive.Number(instruction=instruction)
        case "Math":
            return votive.Math(instruction=instruction)
        case "Semantic":
            judge = spec.get("entailment") and votive.EntailmentJudge(spec["entailment"])
            return votive.Semantic(judge, instruction=instruction)
        case "Choice":
            options = spec["options"]
            if "descriptions" in spec:
                options = dict(zip(options, spec["descriptions"], strict=True))
            return votive.Choice(
                options, letters=spec.get("letters", True), instruction=instruction
            )
    return None


def answer_import(answer: AnswerType[Any]) -> str:
    """The line that imports a Structured type's class, if one can."""
    if not isinstance(answer, votive.Structured):
        return ""
    module, name = answer.model.__module__, answer.model.__qualname__
    return f"from {module} import {name}\n" if module != "__main__" and name.isidentifier() else ""


def answer_code(answer: AnswerType[Any], settings: Mapping[str, Any]) -> str:
    """The expression that makes it, with `...` for what only the user has.

    `settings` are the recording's, which name the judge that a rebuilt type lacks.
    """
    if not type(answer).__module__.startswith("votive."):
        return f"{type(answer).__name__}(...)"
    if not isinstance(answer, votive.Semantic) or isinstance(answer.judge, votive.EntailmentJudge):
        return repr(answer)
    if answer.judge is None and not settings.get("judge"):
        return repr(answer)
    spec = settings.get("judge_spec")
    instruction = "" if answer.instruction is ... else f", instruction={answer.instruction!r}"
    return f"Semantic(judge={ascii(spec) if spec else '...'}{instruction})"
