"""VotiveRunnable, a step of a chain that votes and returns the Result."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import aclosing, closing
from typing import Any

from langchain_core.callbacks import adispatch_custom_event, dispatch_custom_event
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AnyMessage
from langchain_core.prompt_values import ChatPromptValueConcrete, StringPromptValue
from langchain_core.runnables import RunnableConfig, RunnableSerializable
from pydantic import ConfigDict

from langchain_votive.backend import (
    Voters,
    areport_other_backends,
    component_fields,
    report_other_backends,
)
from langchain_votive.messages import as_question
from votive import Question, Result, Voter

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
