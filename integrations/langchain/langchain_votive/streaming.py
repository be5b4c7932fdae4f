"""Stream one sample from a LangChain chat model, for `ChatVotive(stream_first=True)`."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.ai import add_ai_message_chunks

from langchain_votive.backend import LangChainBackend
from langchain_votive.messages import as_sample, to_langchain
from langchain_votive.tuning import BoundModel
from votive import Batch, Request, Usage
from votive.adapters import read_usage


def stream_sample(backend: LangChainBackend, request: Request) -> Iterator[str | Batch]:
    """Yield the text as it comes, and last the whole sample with its usage.

    If the stream fails to open, nothing is yielded. The engine then draws the sample, with its
    retries and its handling of refused parameters, and reports any error that remains.
    """
    model, arguments = _call(backend, request)
    chunks = []
    try:
        for chunk in model.stream(**arguments):
            chunks.append(chunk)
            yield str(chunk.text)
    except Exception:
        if chunks:
            raise
    else:
        yield as_batch(_joined(chunks), model)


async def astream_sample(backend: LangChainBackend, request: Request) -> AsyncIterator[str | Batch]:
    model, arguments = _call(backend, request)
    chunks = []
    try:
        async for chunk in model.astream(**arguments):
            chunks.append(chunk)
            yield str(chunk.text)
    except Exception:
        if chunks:
            raise
    else:
        yield as_batch(_joined(chunks), model)


def as_batch(reply: AIMessage, model: BaseChatModel) -> Batch:
    """Convert a reply that `model` gave outside a vote."""
    usage = read_usage(reply.usage_metadata) or Usage(requests=1)
    return Batch([as_sample(reply, _provider(model), ())], usage)


def _call(backend: LangChainBackend, request: Request) -> tuple[BaseChatModel, dict[str, Any]]:
    """Return the model as the user set it up, and the arguments of its `stream`."""
    bound = BoundModel.of(backend._source).copy(cache=False)
    if "stream_usage" in type(bound.model).model_fields:
        bound = bound.copy(stream_usage=True)
    if request.max_tokens is not None:
        bound = bound.tuned(max_tokens=request.max_tokens)
    if request.provider_settings:
        bound = bound.with_arguments(request.provider_settings)
    return bound.model, {
        **bound.arguments,
        **({"stop": list(request.stop)} if request.stop else {}),
        "input": [to_langchain(turn, _provider(bound.model)) for turn in request.messages],
        "config": bound.config,
    }


def _provider(model: BaseChatModel) -> str:
    return model._get_ls_params().get("ls_provider", "")


def _joined(chunks: list[AIMessageChunk]) -> AIMessage:
    # A model that cannot stream yields one whole message.
    return chunks[0] if len(chunks) == 1 else add_ai_message_chunks(*chunks)
