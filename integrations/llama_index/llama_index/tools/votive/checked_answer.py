"""CheckedAnswer, the value that the tool returns, and its text for the agent."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from llama_index.core.schema import MetadataMode, NodeWithScore
from pydantic import BaseModel, Field

from votive import Result
from votive.chat.metadata import vote_metadata
from votive.chat.tools import tool_report

_MAX_RUNNERS_UP = 3
_MAX_QUOTE_LENGTH = 160


class CheckedAnswer(BaseModel):
    """Holds a Result and its sources. LlamaIndex shows an agent only `str` of a tool's value."""

    result: Result[Any]
    source_nodes: list[NodeWithScore] = []
    own_words: bool | None = None
    answer_type: Any = Field(default=None, exclude=True)

    def __str__(self) -> str:
        return tool_report(self.result, self._details(), own_words=self.own_words)

    def _details(self) -> Iterator[str]:
        result = self.result
        if len(result.candidates) > 1 and not (result.abstained or result.claims):
            yield "Votes: " + "; ".join(self._votes())
        if result.prose != str(result) and not result.claims:
            yield f"Explanation: {result.prose}"
        for source in self.source_nodes:
            text = source.node.get_content(MetadataMode.LLM)
            yield f"Source: {_quote(text) or source.node_id}"
        if result.warnings:
            yield "Warnings: " + ", ".join(dict.fromkeys(entry.code for entry in result.warnings))

    def _votes(self) -> Iterator[str]:
        # The agent may repeat what it reads, so a losing answer is named only where that is safe.
        listed = vote_metadata(self.result, self.answer_type)["vote"]["candidates"]
        for entry, shown in zip(
            self.result.candidates[: _MAX_RUNNERS_UP + 1], listed, strict=False
        ):
            hidden = shown["answer"] is None and entry.answer is not None
            yield f"{'(another answer)' if hidden else _quote(entry)} ({entry.votes})"


def _quote(value: object) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= _MAX_QUOTE_LENGTH else text[:_MAX_QUOTE_LENGTH] + "..."
