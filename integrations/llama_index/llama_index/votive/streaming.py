"""Stream one sample from a LlamaIndex LLM, for `stream_first`."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from llama_index.votive import credentials
from llama_index.votive.backend import LlamaIndexBackend

from votive import Backend, Batch, Draw, Request, Usage
from votive.adapters import Failure, make_sample, read_finish_reason, read_usage
from votive.backends.replies import nested

# The temperature at which the default strategies begin.
_DRAW = Draw(n=1, temperature=0.7)


def source(model: Backend[Any]) -> Callable[[Request], Iterator[str | Batch]] | None:
    """Return a function that streams a sample from `model`, or None if it cannot stream."""
    return partial(_stream, model) if isinstance(model, LlamaIndexBackend) else None


def asource(model: Backend[Any]) -> Callable[[Request], AsyncIterator[str | Batch]] | None:
    return partial(_astream, model) if isinstance(model, LlamaIndexBackend) else None


def _stream(model: LlamaIndexBackend, request: Request) -> Iterator[str | Batch]:
    text, refusal, finish_reason, usage = "", "", None, None
    try:
        for chunk in model.stream_chat(request, _DRAW):
            raw = nested(chunk.raw, "response") or chunk.raw  # the Responses API wraps it
            finish_reason = read_finish_reason(raw) or finish_reason
            refusal += nested(raw, "choices", 0, "delta", "refusal") or ""
            counts = (nested(raw, "usage"), chunk.additional_kwargs)
            usage = next(filter(None, map(read_usage, counts)), usage)
            if chunk.delta:
                text += chunk.delta
                yield chunk.delta
    except Exception as error:
        if text:
            secrets = {**credentials.settings_of(model.llm), "question": request.provider_settings}
            raise Failure.from_exception(error, secrets).error from None
        # Nothing was shown, so the sample is drawn whole: the backend then retries, drops a
        # refused parameter or raises. An LLM that cannot stream ends here too.
        return
    sample = make_sample(text, finish_reason, stop=request.stop, refusal=refusal or None)
    yield Batch([sample], usage or Usage(requests=1))


async def _astream(model: LlamaIndexBackend, request: Request) -> AsyncIterator[str | Batch]:
    # As in LlamaIndexBackend, the blocking client is used: an async one is bound to one event loop.
    pieces = _stream(model, request)
    while (piece := await asyncio.to_thread(next, pieces, None)) is not None:
        yield piece
