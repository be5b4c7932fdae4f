"""The arguments and the report of a tool that votes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, Field

from votive.backends.abstaining import abstain_sentence
from votive.result import Result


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
