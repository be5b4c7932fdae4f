"""Report a vote's tokens to LangChain's callbacks: each once, under the model that spent it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from typing import Any, cast

from langchain_core.callbacks import Callbacks
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessageChunk, BaseMessage, UsageMetadata
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import RunnableConfig, ensure_config

from langchain_votive.callbacks import add_to_counters
from votive import Backend, Usage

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
