"""An answer type as JSON, so that a recording can be analysed without the code that made it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import votive
from votive.answers.base import AnswerType


def describe_answer(answer: AnswerType[Any]) -> dict[str, Any]:
    return {"type": type(answer).__name__}


def build_answer(spec: Mapping[str, Any] | None) -> AnswerType[Any] | None:
    if spec and spec["type"] in ("Text", "Number", "Math", "Semantic"):
        return getattr(votive, spec["type"])()
    return None
