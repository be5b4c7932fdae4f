"""VotiveTool, with which a LangChain agent gets an answer and its confidence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from langchain_core.documents import Document
from langchain_core.runnables import Runnable
from langchain_core.tools import ArgsSchema, BaseTool, ToolException

from langchain_votive.backend import (
    Voters,
    areport_other_backends,
    component_fields,
    report_other_backends,
)
from langchain_votive.messages import as_question
from langchain_votive.replies import cited_documents
from votive import Question, Result, Voter, VotiveError
from votive.chat.call import ChatCall
from votive.chat.replies import ToolArguments, tool_report

_DESCRIPTION = (
    "Get a checked answer to one question{source}. The question is answered several times and the "
    "answers are put to a vote. Returns the answer with a confidence from 0 to 1, or says that "
    "there is no reliable answer."
)


class VotiveTool(BaseTool):
    """Lets an agent ask for a checked answer, from the models alone or over `retriever`.

    `voter` is a Voter, or one or more models; any of the Voter's arguments may follow. The agent
    reads the answer with its confidence, and the Result is the ToolMessage's artifact.
    """

    name: str = "checked_answer"
    description: str = ""
    args_schema: ArgsSchema | None = ToolArguments
    response_format: Literal["content", "content_and_artifact"] = "content_and_artifact"

    voter: Voter
    own_words: bool | None = None
    retriever: Runnable[str, Sequence[Document]] | None = None

    def __init__(
        self,
        voter: Voters | None = None,
        retriever: Runnable[str, Sequence[Document]] | None = None,
        **options: Any,
    ) -> None:
        source = "" if retriever is None else ", from the documents"
        defaults = {"description": _DESCRIPTION.format(source=source), "handle_tool_error": True}
        fields = component_fields(voter, defaults | options, type(self).model_fields)
        super().__init__(retriever=retriever, **fields)

    def _run(self, question: str, choices: list[str] | None = None) -> tuple[str, Result[Any]]:
        asked = _agent_question(question, choices)
        found = None if self.retriever is None else self.retriever.invoke(question)
        result = ChatCall.build(self.voter, as_question(asked, {"context": found})).ask().result
        report_other_backends(self.voter, asked, result)
        return _report(result, found or [], self.own_words), result

    async def _arun(
        self, question: str, choices: list[str] | None = None
    ) -> tuple[str, Result[Any]]:
        asked = _agent_question(question, choices)
        found = None if self.retriever is None else await self.retriever.ainvoke(question)
        call = ChatCall.build(self.voter, as_question(asked, {"context": found}))
        result = (await call.aask()).result
        await areport_other_backends(self.voter, asked, result)
        return _report(result, found or [], self.own_words), result


def _agent_question(question: str, choices: list[str] | None) -> Question:
    try:
        return as_question(question, {"choices": choices or None})
    except VotiveError as error:
        # The agent made the mistake, and can read this message and call again.
        raise ToolException(str(error)) from None


def _report(result: Result[Any], documents: Sequence[Document], own_words: bool | None) -> str:
    """Write the text that the agent reads."""
    lines = []
    if result.claims:
        documents = [d for claim in result.claims for d in cited_documents(claim, documents)]
    named = (getattr(document, "metadata", {}).get("source") for document in documents)
    if sources := dict.fromkeys(str(source) for source in named if source):
        lines.append(f"Sources: {', '.join(sources)}")
    lines += [f"Warning: {warning.message}" for warning in result.warnings]
    return tool_report(result, lines, own_words=own_words)
