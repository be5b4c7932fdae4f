"""Report a vote's prompt and token usage to LlamaIndex's handlers."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llama_index.core.base.response.schema import RESPONSE_TYPE
from llama_index.core.callbacks import CallbackManager, CBEventType, EventPayload
from llama_index.core.instrumentation import get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.events import llm, synthesis
from llama_index.core.llms import ChatMessage, ChatResponse
from llama_index.core.schema import QueryType
from llama_index.votive.backend import LlamaIndexBackend
from llama_index.votive.messages import to_chat

from votive import Backend, Question, Result, Usage, Voter
from votive.chat.replies import usage_by_model
from votive.engine.traffic import unwrapped

dispatcher = get_dispatcher(__name__)


@contextmanager
def synthesis_events(
    manager: CallbackManager, query: QueryType
) -> Iterator[Callable[[RESPONSE_TYPE], RESPONSE_TYPE]]:
    """Emit a synthesizer's start events, and yield a function that ends them with the response."""

    def end(response: RESPONSE_TYPE) -> RESPONSE_TYPE:
        event.on_end({EventPayload.RESPONSE: response})
        dispatcher.event(synthesis.SynthesizeEndEvent(query=query, response=response))
        return response

    dispatcher.event(synthesis.SynthesizeStartEvent(query=query))
    with manager.event(CBEventType.SYNTHESIZE, {EventPayload.QUERY_STR: str(query)}) as event:
        yield end


@contextmanager
def llm_events(
    manager: CallbackManager, voter: Voter, question: Question
) -> Iterator[Callable[[Result[Any]], None]]:
    """Emit an LLM event for each model of a vote, to the handlers that it does not report to.

    A LlamaIndex LLM reports each request to its own handlers, so every handler sees every token
    once. The first model's event spans the vote. The yielded function ends it, and adds the others.
    """
    if question.context == ():
        yield lambda result: None
        return
    messages = cache(lambda: to_chat(voter.request(question).messages))

    def end(result: Result[Any]) -> None:
        spent = usage_by_model(voter, result, question.answer)
        responses = [(model, _response(model, usage, result)) for model, usage in spent]
        end_first(responses.pop(0)[1] if spent and spent[0][0] is voter.models[0] else None)
        for model, response in responses:
            with _llm_event(manager, model, messages) as end_other:
                end_other(response)

    with _llm_event(manager, voter.models[0], messages) as end_first:
        yield end


def token_counts(usage: Usage) -> dict[str, int]:
    """Give a Usage the names under which LlamaIndex looks for it."""
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
    }


@contextmanager
def _llm_event(
    manager: CallbackManager, model: Backend[Any], messages: Callable[[], list[ChatMessage]]
) -> Iterator[Callable[[ChatResponse | None], None]]:
    model = unwrapped(model)
    own = model.llm.callback_manager.handlers if isinstance(model, LlamaIndexBackend) else None
    # A new CallbackManager would add the global handler again, and would start its own trace.
    others = copy.copy(manager)
    others.handlers = [handler for handler in manager.handlers if handler not in (own or ())]
    if own is not None and not others.handlers:
        yield lambda response: None
        return

    def end(response: ChatResponse | None) -> None:
        # Given a response without tokens, a TokenCountingHandler would estimate some.
        payload = {EventPayload.MESSAGES: messages(), EventPayload.RESPONSE: response}
        event.on_end({} if response is None else payload)  # type: ignore[arg-type]
        if own is None:
            dispatcher.event(llm.LLMChatEndEvent(messages=messages(), response=response))

    named = {"model_name": model.name, "model": model.name}
    if own is None:
        dispatcher.event(
            llm.LLMChatStartEvent(messages=messages(), additional_kwargs={}, model_dict=named)
        )
    start = {EventPayload.MESSAGES: messages(), EventPayload.SERIALIZED: named}
    with others.event(CBEventType.LLM, start) as event:  # type: ignore[arg-type]
        yield end


def _response(model: Backend[Any], usage: Usage, result: Result[Any]) -> ChatResponse:
    text = result.text if model.name == result.model else ""
    counts = token_counts(usage)
    return ChatResponse(
        message=ChatMessage(role="assistant", content=text),
        raw={"model": model.name, "usage": counts},
        additional_kwargs=counts,
    )
