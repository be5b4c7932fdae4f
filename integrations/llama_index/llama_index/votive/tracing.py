"""Report a vote's prompt and token usage to LlamaIndex's handlers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llama_index.core.base.response.schema import RESPONSE_TYPE
from llama_index.core.callbacks import CallbackManager, CBEventType, EventPayload
from llama_index.core.instrumentation import get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.events.synthesis import (
    SynthesizeEndEvent,
    SynthesizeStartEvent,
)
from llama_index.core.llms import ChatMessage, ChatResponse
from llama_index.core.schema import QueryType
from llama_index.votive.backend import LlamaIndexBackend
from llama_index.votive.messages import to_chat

from votive import Backend, Question, Result, Voter

dispatcher = get_dispatcher(__name__)


@contextmanager
def synthesis_events(
    manager: CallbackManager, query: QueryType
) -> Iterator[Callable[[RESPONSE_TYPE], None]]:
    """Emit a synthesizer's start events, and yield a function that ends them with the response."""

    def end(response: RESPONSE_TYPE) -> None:
        event.on_end({EventPayload.RESPONSE: response})
        dispatcher.event(SynthesizeEndEvent(query=query, response=response))

    dispatcher.event(SynthesizeStartEvent(query=query))
    with manager.event(CBEventType.SYNTHESIZE, {EventPayload.QUERY_STR: str(query)}) as event:
        yield end


@contextmanager
def llm_event(
    manager: CallbackManager, voter: Voter, question: Question
) -> Iterator[Callable[[Result[Any]], None]]:
    """Emit one LLM event around a vote, for the tokens that no model reports itself.

    A LlamaIndex LLM that has the same handlers reports each request itself, so its share is left
    out, and a TokenCountingHandler counts every token once. The yielded function ends the
    event.
    """
    reported = [_reports_to(manager, model) for model in voter.models]
    if not manager.handlers or all(reported) or question.context == ():
        yield lambda result: None
        return
    chat = to_chat(voter.request(question).messages)
    start = {EventPayload.MESSAGES: chat, EventPayload.SERIALIZED: {"model_name": repr(voter)}}

    def end(result: Result[Any]) -> None:
        known = [report.usage for report, own in zip(result.models, reported, strict=True) if own]
        usage = {
            "prompt_tokens": result.usage.input_tokens - sum(u.input_tokens for u in known),
            "completion_tokens": result.usage.output_tokens - sum(u.output_tokens for u in known),
        }
        reply = ChatMessage(role="assistant", content=result.text)
        response = ChatResponse(message=reply, raw={"usage": usage}, additional_kwargs=usage)
        event.on_end({EventPayload.MESSAGES: chat, EventPayload.RESPONSE: response})

    with manager.event(CBEventType.LLM, start) as event:  # type: ignore[arg-type]
        yield end


def _reports_to(manager: CallbackManager, model: Backend[Any]) -> bool:
    return isinstance(model, LlamaIndexBackend) and all(
        handler in model.llm.callback_manager.handlers for handler in manager.handlers
    )
