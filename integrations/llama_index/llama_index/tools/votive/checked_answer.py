"""What the tool returns, and how an agent reads it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from llama_index.core.schema import MetadataMode, NodeWithScore
from pydantic import BaseModel

from votive import Result

_REASONS = {
    "unreadable": "no reply gave a readable answer",
    "low_confidence": "the replies disagree too much",
    "not_in_context": "the documents do not say",
    "no_sources": "no documents were found",
}
_MOST_RIVALS = 3
_LONGEST_QUOTE = 160


class CheckedAnswer(BaseModel):
    """A vote and its sources. LlamaIndex shows an agent only `str` of a tool's value."""

    result: Result[Any]
    source_nodes: list[NodeWithScore] = []

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        # Each quotation is kept to one line, so that it cannot pass for a line of this report.
        result = self.result
        if result.abstain_reason:
            yield f"No reliable answer: {_REASONS[result.abstain_reason]}."
        else:
            yield f"Answer: {_one_line(result)}"
        # The agreement on "the documents do not say" would read as confidence in an answer.
        if result.abstain_reason in (None, "low_confidence"):
            kind = "the chance that it is right" if result.calibrated else "a measure of agreement"
            votes = f"{result.candidates[0].votes} of {len(result.samples)} samples agree"
            yield f"Confidence: {result.confidence:.2f} ({votes}; {kind})"
        if len(result.candidates) > 1 and not result.abstained:
            leading = result.candidates[: _MOST_RIVALS + 1]
            yield "Votes: " + "; ".join(f"{_quote(entry)} ({entry.votes})" for entry in leading)
        if result.prose != str(result):
            yield f"Explanation: {_one_line(result.prose)}"
        for source in self.source_nodes:
            text = source.node.get_content(MetadataMode.LLM)
            yield f"Source: {_quote(text) or source.node_id}"
        if result.warnings:
            yield "Warnings: " + ", ".join(dict.fromkeys(entry.code for entry in result.warnings))


def _one_line(value: object) -> str:
    return " ".join(str(value).split())


def _quote(value: object) -> str:
    text = _one_line(value)
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."
