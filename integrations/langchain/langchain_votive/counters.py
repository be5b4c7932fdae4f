"""Add tokens to LangChain's usage counters, which book only a message that names its model."""

from __future__ import annotations

import uuid
from collections.abc import Iterable

from langchain_core.callbacks import CallbackManager, Callbacks, UsageMetadataCallbackHandler
from langchain_core.messages import AIMessage, UsageMetadata
from langchain_core.outputs import ChatGeneration, LLMResult


def add_to_counters(
    counts: Iterable[tuple[str, UsageMetadata]], inherited: Callbacks, local: Callbacks = None
) -> None:
    """Add tokens to LangChain's usage counters alone, so that no tracer sees them again."""
    handlers = CallbackManager.configure(inherited, local).handlers
    for name, usage in counts:
        for handler in handlers:
            if isinstance(handler, UsageMetadataCallbackHandler):
                handler.on_llm_end(usage_event(name, usage), run_id=uuid.uuid4())


def count_unnamed(result: LLMResult, name: str, inherited: Callbacks, local: Callbacks) -> None:
    """Count a request that the counters skipped, as they do any that gave several choices."""
    first = getattr(next(iter(result.generations[0]), None), "message", None)
    if not isinstance(first, AIMessage) or first.response_metadata.get("model_name"):
        return
    if first.usage_metadata:
        name = (result.llm_output or {}).get("model_name") or name
        add_to_counters([(name, first.usage_metadata)], inherited, local)


def usage_event(name: str, counts: UsageMetadata) -> LLMResult:
    message = AIMessage("", usage_metadata=counts, response_metadata={"model_name": name})
    return LLMResult(generations=[[ChatGeneration(message=message)]])
