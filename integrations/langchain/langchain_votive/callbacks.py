"""Keep LangChain's callbacks true: hide a vote's requests, and count each token once."""

from __future__ import annotations

import uuid
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from langchain_core.callbacks import CallbackManager, Callbacks, UsageMetadataCallbackHandler
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, UsageMetadata
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import _configure_hooks, tracing_v2_callback_var
from langsmith import tracing_context

from votive import Backend, Usage

T = TypeVar("T")


@contextmanager
def untraced() -> Iterator[None]:
    """Run a block in which models report only to the callbacks set on them directly.

    An empty list of callbacks is not enough: usage counters and tracers attach themselves to every
    run through context variables, and would count each sample and then the sum again.
    """
    # LangChain has a public function to register such a variable, but none to list them.
    values: dict[ContextVar[Any], Any] = {hook[0]: None for hook in _configure_hooks}
    values[tracing_v2_callback_var] = None
    values[var_child_runnable_config] = {**ensure_config(), "callbacks": None}
    with ExitStack() as stack:
        for variable, value in values.items():
            stack.callback(variable.reset, variable.set(value))
        stack.enter_context(tracing_context(enabled=False, parent=False))
        yield


def each_untraced(items: Iterator[T]) -> Iterator[T]:
    """Advance `items` untraced, but leave the caller's context as it is between two items."""
    while True:
        with untraced():
            item = next(items, None)
        if item is None:
            return
        yield item


async def aeach_untraced(items: AsyncIterator[T]) -> AsyncIterator[T]:
    while True:
        with untraced():
            item = await anext(items, None)
        if item is None:
            return
        yield item


def add_to_counters(
    counts: Iterable[tuple[str, UsageMetadata]], inherited: Callbacks, local: Callbacks = None
) -> None:
    """Add tokens to LangChain's usage counters alone, so that no tracer sees them again."""
    handlers = CallbackManager.configure(inherited, local).handlers
    for name, usage in counts:
        for handler in handlers:
            if isinstance(handler, UsageMetadataCallbackHandler):
                handler.on_llm_end(usage_event(name, usage), run_id=uuid.uuid4())


def usage_event(name: str, counts: UsageMetadata) -> LLMResult:
    message = AIMessage("", usage_metadata=counts, response_metadata={"model_name": name})
    return LLMResult(generations=[[ChatGeneration(message=message)]])


BY_MODEL = "usage_by_model"


def usage_metadata(usage: Usage) -> UsageMetadata:
    counts = UsageMetadata(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        total_tokens=usage.total_tokens,
    )
    if usage.cached_tokens or usage.cache_write_tokens:
        counts["input_token_details"] = {
            "cache_read": usage.cached_tokens,
            "cache_creation": usage.cache_write_tokens,
        }
    if usage.reasoning_tokens:
        counts["output_token_details"] = {"reasoning": usage.reasoning_tokens}
    return counts


def by_name(spent: Iterable[tuple[Backend[Any], Usage]]) -> dict[str, UsageMetadata]:
    totals: dict[str, Usage] = {}
    for model, usage in spent:
        totals[model.name] = totals.get(model.name, Usage()) + usage
    return {name: usage_metadata(usage) for name, usage in totals.items()}


class CountedByModel(BaseChatModel):
    """A chat model whose one message holds the usage of several models.

    LangChain's usage counters book a message's usage under one name. After each call, this class
    moves the other models' tokens to their own names.
    """

    def generate(
        self,
        messages: list[list[BaseMessage]],
        stop: list[str] | None = None,
        callbacks: Callbacks = None,
        **kwargs: Any,
    ) -> LLMResult:
        return self._recounted(super().generate(messages, stop, callbacks, **kwargs), callbacks)

    async def agenerate(
        self,
        messages: list[list[BaseMessage]],
        stop: list[str] | None = None,
        callbacks: Callbacks = None,
        **kwargs: Any,
    ) -> LLMResult:
        result = await super().agenerate(messages, stop, callbacks, **kwargs)
        return self._recounted(result, callbacks)

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        callbacks, last = ensure_config(config).get("callbacks"), None
        for last in super().stream(input, config, **kwargs):
            yield last
        if isinstance(last, AIMessageChunk):  # a whole message came through `generate`
            self._recount(last, callbacks)

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        callbacks, last = ensure_config(config).get("callbacks"), None
        async for last in super().astream(input, config, **kwargs):
            yield last
        if isinstance(last, AIMessageChunk):
            self._recount(last, callbacks)

    def _recounted(self, result: LLMResult, callbacks: Callbacks) -> LLMResult:
        for generations in result.generations:
            self._recount(cast(ChatGeneration, generations[0]).message, callbacks)
        return result

    def _recount(self, message: BaseMessage, callbacks: Callbacks) -> None:
        booked = message.response_metadata.get("model_name", "")
        for name, counts in message.response_metadata.get(BY_MODEL, {}).items():
            if name != booked:
                moves = [(name, counts), (booked, _negated(counts))]
                add_to_counters(moves, callbacks, self.callbacks)


def _negated(counts: Mapping[str, Any]) -> Any:
    return {k: _negated(n) if isinstance(n, Mapping) else -n for k, n in counts.items()}
