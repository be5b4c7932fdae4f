"""Store an answer type as JSON, so that a recording can be analysed without the code that made it.

Each answer type describes and rebuilds itself; see `AnswerType.for_recording`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from votive.answers.base import AnswerType
from votive.answers.built_in import built_in_type


def describe_answer(answer: AnswerType[Any]) -> dict[str, Any]:
    """Return the JSON description that a recording stores for `answer`."""
    return answer.for_recording()


def build_answer(spec: Mapping[str, Any] | None) -> AnswerType[Any] | None:
    """Rebuild an answer type from its description. Return None if it needs the user's own code."""
    if not spec or spec.get("own"):
        return None
    kind: type[AnswerType[Any]] | None = built_in_type(str(spec["type"]))
    return None if kind is None else kind.from_recording(spec)


def answer_import(answer: AnswerType[Any]) -> str:
    """Return the import lines that `answer_code` needs, apart from votive's own names."""
    return answer.code_imports()


def answer_code(answer: AnswerType[Any], settings: Mapping[str, Any]) -> str:
    """Return a Python expression that creates `answer`, with `...` for what only the user has.

    `settings` are the recording's. They name the judge model, which a rebuilt type lacks.
    """
    if spec := settings.get("judge_spec"):
        return answer.as_code(judge=ascii(spec))
    return answer.as_code(judge="..." if settings.get("judge") else None)
