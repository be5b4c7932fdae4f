"""Describe a vote in a framework's metadata."""

from __future__ import annotations

import json
from typing import Any

from votive.result import Result

_TOP_LEVEL_KEYS = ("answer", "confidence", "calibrated", "abstained", "abstain_reason")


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
