"""The arguments and the report of a tool that votes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, Field

from votive.chat.replies import ABSTAIN_MESSAGE, ReplyPolicy, abstain_sentence
from votive.result import Result


# The arguments of a tool that votes. A docstring here would be sent to the agent, in the schema.
class ToolArguments(BaseModel):
    question: str = Field(description="The whole question, with every fact needed to answer it.")
    choices: list[str] | None = Field(
        default=None, description="The possible answers, if it must be one of two or more."
    )


def tool_report(
    result: Result[Any], details: Iterable[str] = (), *, own_words: bool | None = None
) -> str:
    """Write what a tool returns to an agent: the answer, its confidence, then the `details`.

    `own_words` is that of ReplyPolicy. Each entry is kept to one line, so that a model's or a
    document's text cannot add an entry.
    """
    shown = ReplyPolicy(own_words=own_words).show(result)
    reason = result.abstain_reason
    if reason is None:
        lines = [f"Answer: {result.prose if result.claims else result}"]
    else:
        lines = [abstain_sentence(reason)]
        if shown.text != ABSTAIN_MESSAGE:
            lines.append(f"The model said: {shown.text}")
    # Agreement that the documents do not say would read as confidence in an answer.
    if reason in (None, "low_confidence"):
        lines.append(f"Confidence: {result.confidence:.2f} ({_basis(result)})")
    if reason is None:
        lines += [
            f"Claim {claim.verdict}: {claim.text} {claim.note}"
            for claim in result.claims
            if not claim.passed and claim.end > claim.start
        ]
    return "\n".join(" ".join(line.split()) for line in (*lines, *details))


def _basis(result: Result[Any]) -> str:
    if result.claims:
        passed = sum(claim.passed for claim in result.claims)
        counts = f"{passed} of {len(result.claims)} claims supported"
    else:
        votes = result.candidates[0].votes if result.candidates else 0
        counts = f"{votes} of {len(result.samples)} samples agree"
    if result.calibrated:
        return f"{counts}; the chance that it is right"
    return f"{counts}; a measure of {'support' if result.claims else 'agreement'}"
