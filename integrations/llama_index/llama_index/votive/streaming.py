"""Stream one sample from a LlamaIndex LLM, for `stream_first`."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from llama_index.core.llms import LLM, ChatResponse
from llama_index.votive import credentials, sampling
from llama_index.votive.backend import LlamaIndexBackend
from llama_index.votive.messages import to_chat

from votive import Backend, Batch, Request, Usage
from votive.adapters import Failure, make_sample, nested, read_finish_reason, read_usage

# The temperature at which the default strategies begin.
_TEMPERATURE = 0.7


def source(model: Backend[Any]) -> Callable[[Request], Iterator[str | Batch]] | None:
    """Return a function that streams a sample from `model`, or None if it cannot stream."""
    return partial(_stream, model.llm) if isinstance(model, LlamaIndexBackend) else None


def asource(model: Backend[Any]) -> Callable[[Request], AsyncIterator[str | Batch]] | None:
    return partial(_astream, model.llm) if isinstance(model, LlamaIndexBackend) else None


def _stream(llm: LLM, request: Request) -> Iterator[str | Batch]:
    text, finish_reason, usage = "", None, None
    try:
        for chunk in _chunks(llm, request):
            finish_reason = read_finish_reason(chunk.raw) or finish_reason
            counts = (nested(chunk.raw, "usage"), chunk.additional_kwargs)
            usage = next(filter(None, map(read_usage, counts)), usage)
            if chunk.delta:
                text += chunk.delta
                yield chunk.delta
    except Exception as error:
        if text:
            raise Failure.from_exception(error, credentials.settings_of(llm)).error from None
        # Nothing was shown, so the sample is drawn whole: the backend then retries, drops a
        # refused parameter or raises. An LLM that cannot stream ends here too.
        return
    sample = make_sample(text, finish_reason, stop=request.stop)
    yield Batch([sample], usage or Usage(requests=1))


async def _astream(llm: LLM, request: Request) -> AsyncIterator[str | Batch]:
    # As in LlamaIndexBackend, the blocking client is used: an async one is bound to one event loop.
    pieces = _stream(llm, request)
    while (piece := await asyncio.to_thread(next, pieces, None)) is not None:
        yield piece


def _chunks(llm: LLM, request: Request) -> Iterator[ChatResponse]:
    parameters: dict[str, Any] = {"temperature": _TEMPERATURE}
    if request.max_tokens is not None:
        parameters[sampling.token_limits(llm)[0]] = request.max_tokens
    if request.stop:
        parameters["stop"] = list(request.stop)
    tuned = sampling.tune(sampling.connect(llm), parameters, {})
    arguments = {**tuned.arguments, **request.provider_settings}
    if sampling.uses_chat_completions(llm):
        arguments["stream_options"] = {"include_usage": True}
    return tuned.llm.stream_chat(to_chat(request.messages, llm.system_prompt), **arguments)
