"""The Runnables that give a Result: a step of a chain, and a tool for an agent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import aclosing, closing
from typing import Any, Literal

from langchain_core.callbacks import adispatch_custom_event, dispatch_custom_event
from langchain_core.documents import Document
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AnyMessage
from langchain_core.prompt_values import ChatPromptValueConcrete, StringPromptValue
from langchain_core.runnables import Runnable, RunnableConfig, RunnableSerializable
from langchain_core.tools import ArgsSchema, BaseTool, ToolException
from pydantic import ConfigDict

from langchain_votive.backend import (
    Voters,
    areport_other_backends,
    component_fields,
    report_other_backends,
)
from langchain_votive.messages import as_question, cited_documents
from votive import Question, Result, Voter, VotiveError
from votive.chat.call import ChatCall
from votive.chat.replies import ToolArguments, tool_report

Input = LanguageModelInput | Question | Mapping[str, Any]

_TALLY_EVENT = "votive_tally"


class VotiveRunnable(RunnableSerializable[Input, Result[Any]]):
    """Votes on a string, messages or a PromptValue, and returns the Result.

    `voter` is a Voter, or one or more models; any of the Voter's arguments may follow.

    A dict input holds a finished "prompt", or else a "question" (or "input" or "query"), earlier
    "messages" (or "chat_history"), or both. It may add "context" (strings or Documents), "choices",
    "answer" (an answer type), "images", "grounded", "stop" and "id". These options can also be
    bound, or passed to `invoke`, as can "passages" (those that the prompt already holds).

    After each round, the Tally is dispatched as the custom event "votive_tally".
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    voter: Voter

    def __init__(self, voter: Voters | None = None, **options: Any) -> None:
        super().__init__(**component_fields(voter, options, type(self).model_fields))

    @property
    def InputType(self) -> Any:
        return str | StringPromptValue | ChatPromptValueConcrete | list[AnyMessage] | dict[str, Any]

    @property
    def OutputType(self) -> type[Result[Any]]:
        return Result

    def invoke(
        self, input: Input, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Result[Any]:
        def vote(given: Input, config: RunnableConfig) -> Result[Any]:
            question = as_question(given, kwargs)
            with closing(self.voter.stream(question)) as events:
                while not isinstance(event := next(events), Result):
                    dispatch_custom_event(_TALLY_EVENT, event, config=config)
            report_other_backends(self.voter, question, event)
            return event

        return self._call_with_config(vote, input, config)  # type: ignore[arg-type]

    async def ainvoke(
        self, input: Input, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Result[Any]:
        async def vote(given: Input, config: RunnableConfig) -> Result[Any]:
            question = as_question(given, kwargs)
            async with aclosing(self.voter.astream(question)) as events:
                while not isinstance(event := await anext(events), Result):
                    await adispatch_custom_event(_TALLY_EVENT, event, config=config)
            await areport_other_backends(self.voter, question, event)
            return event

        return await self._acall_with_config(vote, input, config)  # type: ignore[arg-type]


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
