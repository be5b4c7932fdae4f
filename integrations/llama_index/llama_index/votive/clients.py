"""Prepare an LLM's client once for all its copies, and keep its key out of errors and pickles."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any, cast

from llama_index.core.llms import LLM
from llama_index.core.prompts import BasePromptTemplate
from llama_index.votive.sampling import has_sdk_client, is_a

from votive.backends.openai_formats import responses_parameters
from votive.backends.pickling import public_settings

latest: ContextVar[Mapping[str, Any] | None] = ContextVar("latest", default=None)
"""The "headers" and "body" of this thread's latest response, which LlamaIndex may not pass on."""


def connect(llm: LLM) -> LLM:
    """Return `llm`, or a copy of it that has its client made and the SDK's retries off."""
    twin: Any = llm
    if has_sdk_client(llm):
        twin = llm.model_copy(update={"max_retries": 0})
        client = twin._get_client() if hasattr(twin, "_get_client") else twin._client
        twin._client = client = client.with_options(max_retries=0)
        if is_a(llm, "OpenAI", "OpenAIResponses"):
            _note_responses(client.chat.completions if is_a(llm, "OpenAI") else client.responses)
    elif is_a(llm, "Ollama"):
        twin = llm.model_copy()
        twin._client = twin.client
        twin.get_context_window()
    return cast(LLM, twin)


def on_responses_api(llm: Any) -> LLM:
    """Return an LLM with the client and settings of a connected `OpenAI`, on the Responses API."""
    import openai
    from llama_index.llms.openai import OpenAIResponses

    given = {"reasoning_effort": llm.reasoning_effort, **llm.additional_kwargs}
    options = responses_parameters({"top_p": openai.omit, **given})
    twin = OpenAIResponses(
        model=llm.model,
        api_key=llm.api_key,
        max_output_tokens=llm.max_tokens,
        strict=llm.strict,
        system_prompt=llm.system_prompt,
        context_window=llm.metadata.context_window,
        additional_kwargs=options,
        openai_client=llm._client,
    )
    return connect(twin)


def _note_responses(resource: Any) -> None:
    """Make `create` on a private copy of an SDK client note each response in `latest`."""
    raw: Callable[..., Any] = resource.with_raw_response.create

    def create(**arguments: Any) -> Any:
        response = raw(**arguments)
        body = response.parse()
        latest.set({"headers": response.headers, "body": body})
        return body

    resource.create = create


# These serve the process that made them.
_NOT_SETTINGS = {"callback_manager", "rate_limiter"}


class Keyless:
    """Unpickles as a new LLM with the settings of `llm`, which must then find its own key.

    An LLM's own pickle holds its key, and making it strips attributes from the original.
    """

    def __init__(self, llm: LLM) -> None:
        self.llm = llm

    def __reduce__(self) -> tuple[Any, ...]:
        given = sorted(self.llm.model_fields_set - _NOT_SETTINGS)
        settings = {name: getattr(self.llm, name) for name in given}
        kind = type(self.llm)
        return partial(kind, **public_settings(settings, kind.__name__, _picklable)), ()


def settings_of(llm: LLM) -> dict[str, object]:
    """Collect all that may hold a credential of the LLM, of one inside it, or of its client."""
    settings = {k: settings_of(v) if isinstance(v, LLM) else v for k, v in vars(llm).items()}
    return settings | {"client_key": getattr(getattr(llm, "_client", None), "api_key", None)}


def _picklable(value: object) -> object:
    if isinstance(value, LLM):
        return Keyless(value)
    return value if isinstance(value, BasePromptTemplate) else None
