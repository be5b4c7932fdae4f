"""Describe a vote in a framework's metadata."""

from __future__ import annotations

import json
from enum import Enum
from numbers import Number
from typing import Any

from votive.answers.base import AnswerType
from votive.answers.sets import SetAnswerType
from votive.result import Result, as_text

_TOP_LEVEL_KEYS = ("answer", "confidence", "calibrated", "abstained", "abstain_reason", "cost")
_WHERE_PRESENT = ("claims", "field_agreement", "not_compared")


def vote_metadata(result: Result[Any], answer: AnswerType[Any] | None = None) -> dict[str, Any]:
    """Describe a Result in JSON values, for the metadata of a framework's message or response.

    Metadata is streamed, logged and checkpointed, so it holds no words of a losing sample. The
    samples are left out. A losing candidate keeps its votes, but its answer only if that is one of
    the options of the `answer` type. In a vote that some answer won, numbers and tool calls are
    kept too, so that a person can review what was proposed.
    """
    vote = json.loads(result.model_dump_json(exclude={"samples", "text", "edited_text"}))
    fixed_options = answer is not None and answer.option_count is not None
    answered = result.abstain_reason in (None, "low_confidence", "unsupported")
    calls = {sample.candidate for sample in result.samples if sample.tool_calls}
    for place, candidate in enumerate(result.candidates):
        is_option = isinstance(candidate.answer, Enum) or (
            fixed_options and not isinstance(candidate.answer, list)
        )
        is_value = isinstance(candidate.answer, Number) or place in calls
        if not (is_option or (answered and (place == 0 or is_value))):
            vote["candidates"][place]["answer"] = None
    if isinstance(answer, SetAnswerType) and not fixed_options and result.candidates:
        kept = set(map(as_text, result.candidates[0].answer or ()))
        vote["field_agreement"] = {k: v for k, v in vote["field_agreement"].items() if k in kept}
    return {
        **{name: vote[name] for name in _TOP_LEVEL_KEYS},
        "warnings": [warning.code for warning in result.warnings],
        **{name: vote[name] for name in _WHERE_PRESENT if vote[name]},
        "vote": vote,
    }
