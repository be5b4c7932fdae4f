"""A tool with which an agent asks for a checked answer, and the value that it returns."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

# This comes first because it names the extra if LlamaIndex is missing.
from llama_index.votive.backend import LlamaIndexBackend, Models, as_voter

# isort: split
from llama_index.core import Settings
from llama_index.core.base.base_query_engine import BaseQueryEngine
from llama_index.core.base.response.schema import AsyncStreamingResponse, StreamingResponse
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import MetadataMode, NodeWithScore
from llama_index.core.tools import ToolMetadata
from llama_index.core.tools.tool_spec.base import SPEC_FUNCTION_TYPE, BaseToolSpec
from llama_index.response_synthesizers.votive import VotiveSynthesizer
from llama_index.votive.vote import Vote, answering, one_line
from pydantic import BaseModel

from votive import Choice, ConfigError, Question, Result, Voter
from votive.chat.call import ChatCall
from votive.chat.replies import ReplyPolicy, ToolArguments, tool_report

__all__ = ["LlamaIndexBackend", "VotiveToolSpec"]

_MAX_QUOTE_LENGTH = 160


class CheckedAnswer(BaseModel):
    """Holds a Result and its sources. LlamaIndex shows an agent only `str` of a tool's value."""

    result: Result[Any]
    source_nodes: list[NodeWithScore] = []
    own_words: bool | None = None

    def __str__(self) -> str:
        return tool_report(self.result, self._details(), own_words=self.own_words)

    def _details(self) -> Iterator[str]:
        result = self.result
        if result.prose != str(result) and not result.claims:
            yield f"Explanation: {result.prose}"
        for source in self.source_nodes:
            text = one_line(source.node.get_content(MetadataMode.LLM)) or source.node_id
            more = "..." if len(text) > _MAX_QUOTE_LENGTH else ""
            yield f"Source: {text[:_MAX_QUOTE_LENGTH]}{more}"
        if result.warnings:
            yield "Warnings: " + ", ".join(dict.fromkeys(entry.code for entry in result.warnings))


_FROM_MODELS = "Get a checked answer to one question that has a short answer."
_FROM_DOCUMENTS = "Get a checked answer to one question from the indexed documents."
_HOW_TO_READ = (
    " The reply gives a confidence from 0 to 1. Treat a low one as doubt, and do not ask the same"
    " question again."
)
_NO_VOTE = "This engine does not vote. Use a VotiveQueryEngine, or give it a VotiveSynthesizer."


class VotiveToolSpec(BaseToolSpec):
    """Provides one tool, which gives an agent an answer and its confidence.

    `voter` is a Voter, one or more models (further keywords then go to the Voter), or a query
    engine that votes. The tool's `raw_output` has the `result` and the `source_nodes`. If the
    model declines, the agent reads its words too; `own_words` is that of VotiveSynthesizer.
    """

    spec_functions: list[SPEC_FUNCTION_TYPE] = [("ask", "aask")]  # noqa: RUF012

    def __init__(
        self,
        voter: Models | BaseQueryEngine,
        *,
        name: str = "checked_answer",
        description: str | None = None,
        own_words: bool | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise ConfigError(
                f"A tool's name must be 1 to 64 letters, digits, '_' or '-', not {name!r:.80}."
            )
        self._source: Voter | BaseQueryEngine
        if isinstance(voter, BaseQueryEngine):
            _check_engine(voter, options)
            self._source, purpose = voter, _FROM_DOCUMENTS
        else:
            self._source, purpose = as_voter(voter, options), _FROM_MODELS
        self._own_words = ReplyPolicy(own_words=own_words).own_words
        self._name = name
        self._description = description or purpose + _HOW_TO_READ

    def ask(self, question: str, choices: list[str] | None = None) -> CheckedAnswer:
        """Vote on `question`, among `choices` if given. The agent reads the value's `str`."""
        answer = Choice(choices) if choices else None
        if isinstance(self._source, Voter):
            vote = _vote(self._source, Question(question, answer=answer))
            return self._checked(vote.ask().result, [])
        with answering(answer):
            response = self._source.query(question)
        if isinstance(response, StreamingResponse):
            response = response.get_response()  # the verdict may come only with the stream's end
        return self._checked((response.metadata or {}).get("result"), response.source_nodes)

    async def aask(self, question: str, choices: list[str] | None = None) -> CheckedAnswer:
        answer = Choice(choices) if choices else None
        if isinstance(self._source, Voter):
            vote = _vote(self._source, Question(question, answer=answer))
            return self._checked((await vote.aask()).result, [])
        with answering(answer):
            response = await self._source.aquery(question)
        if isinstance(response, AsyncStreamingResponse):
            response = await response.get_response()
        return self._checked((response.metadata or {}).get("result"), response.source_nodes)

    def get_metadata_from_fn_name(
        self, fn_name: str, spec_functions: list[SPEC_FUNCTION_TYPE] | None = None
    ) -> ToolMetadata:
        return ToolMetadata(self._description, self._name, ToolArguments)

    def _checked(self, result: object, nodes: list[NodeWithScore]) -> CheckedAnswer:
        if not isinstance(result, Result):
            raise ConfigError(_NO_VOTE)
        return CheckedAnswer(result=result, source_nodes=nodes, own_words=self._own_words)


def _vote(voter: Voter, question: Question) -> Vote:
    return Vote(ChatCall.build(voter, question), Settings.callback_manager)


def _check_engine(engine: BaseQueryEngine, options: dict[str, Any]) -> None:
    if options:
        raise ConfigError(f"Give {sorted(options)} to the engine, not to its tool.")
    # An engine of another kind may wrap one that votes, which only its response can show.
    # RetrieverQueryEngine has no public accessor for its synthesizer.
    if isinstance(engine, RetrieverQueryEngine) and not isinstance(
        engine._response_synthesizer, VotiveSynthesizer
    ):
        raise ConfigError(_NO_VOTE)
