"""Backends from a string such as "openai:NAME" or "hf:NAME_OR_FOLDER", or from a plain function."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from votive.backends.base import Backend, Batch, Draw, Price, Request, check_price
from votive.backends.hosts import NAMED_SERVERS, connection_settings
from votive.backends.replies import estimated_tokens
from votive.errors import BackendError, ConfigError
from votive.sample import Sample, Usage
from votive.support.checks import check_count, encodable
from votive.support.threads import spawn


def as_backend(model: object, **settings: Mapping[str, Any]) -> Backend[Any]:
    """Return `model` as a backend. `settings` holds a string's arguments, as `openai` and `hf`.

    Those under `openai` apply to every provider that is reached through `OpenAIBackend`.
    """
    backend = _named(model, settings) if isinstance(model, str) else model
    if not isinstance(backend, Backend):
        raise ConfigError(
            f"A model must be a backend or a string such as 'openai:NAME', not a "
            f"{type(model).__name__}. Wrap a function in FunctionBackend, a LangChain model in "
            "LangChainBackend, or a LlamaIndex LLM in LlamaIndexBackend."
        )
    if not isinstance(name := getattr(backend, "name", None), str):
        raise ConfigError(f"The backend {type(model).__name__} needs a `name`, as a string.")
    if name != encodable(name):  # no Result with it could be saved
        raise ConfigError(f"The model's name {name!r:.80} is not valid Unicode. Give it another.")
    return backend


def _named(model: str, settings: Mapping[str, Mapping[str, Any]]) -> Backend[Any]:
    provider, _, name = (part.strip() for part in model.partition(":"))
    if name and provider in NAMED_SERVERS:
        from votive.backends.openai.backend import OpenAIBackend

        own = {} if provider == "openai" else connection_settings(NAMED_SERVERS[provider])
        return OpenAIBackend(name, **{**settings.get("openai", {}), **own})
    if name and provider == "hf":
        from votive.backends.huggingface.backend import HuggingFaceBackend

        return HuggingFaceBackend(name, **settings.get("hf", {}))
    raise ConfigError(
        f"Unknown model {model!r}. Write 'openai:NAME' or 'hf:NAME_OR_FOLDER'. In place of openai, "
        f"you can name {', '.join(list(NAMED_SERVERS)[1:])}."
    )


class FunctionBackend(Backend[Request]):
    """Each call of `fn(messages, temperature)` is one sample. It may be an async function.

    `messages` is a list of chat-completions dicts. A question's calls are made one after another,
    unless `concurrency` says how many may overlap. An exception loses that one sample; raise
    `BackendError(..., retryable=True)` to have it tried again. A function reports no tokens, so
    `price` is applied to an estimate of four characters a token.
    """

    supports = frozenset({"images"})
    max_n = 1

    def __init__(
        self,
        fn: Callable[[list[dict[str, Any]], float], str | Awaitable[str]],
        name: str | None = None,
        *,
        concurrency: int | None = None,
        price: Price | None = None,
    ) -> None:
        if not callable(fn):
            raise ConfigError(f"FunctionBackend needs fn(messages, temperature), not {fn!r:.80}.")
        if concurrency is not None:
            concurrency = check_count("concurrency", concurrency)
        self.fn = fn
        self.name = name or str(getattr(fn, "__name__", "function")).strip("<>")
        self.concurrency = concurrency
        self.price = check_price(price)

    def draw(self, opened: Request, draw: Draw) -> Batch:
        reply = self._call(opened, draw)
        if inspect.isawaitable(pending := reply):
            import asyncio

            # In a thread of its own, as this one may be running a loop already.
            reply = spawn(lambda: asyncio.run(asyncio.wait_for(pending, None))).result()
        return self._batch(reply, opened, draw)

    async def adraw(self, opened: Request, draw: Draw) -> Batch:
        if inspect.iscoroutinefunction(self.fn):
            return self._batch(await self._call(opened, draw), opened, draw)
        return await super().adraw(opened, draw)

    def _call(self, request: Request, draw: Draw) -> Any:
        return self.fn([message.to_dict() for message in request.messages], draw.temperature)

    def _batch(self, reply: object, request: Request, draw: Draw) -> Batch:
        if not isinstance(reply, str):
            raise BackendError(f"The function must return a string, not {type(reply).__name__}.")
        usage = Usage(requests=1)
        if self.price is not None:
            prompt = estimated_tokens(message.content for message in request.messages)
            usage = Usage(requests=1, input_tokens=prompt, output_tokens=estimated_tokens([reply]))
        return Batch([Sample(text=reply, temperature=draw.temperature)], usage)
