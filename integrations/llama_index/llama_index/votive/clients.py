"""Prepare the client of an LLM once, so that the copies for each sample share it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from llama_index.core.llms import LLM
from llama_index.votive.sampling import has_sdk_client, is_a

from votive.backends.responses_api import responses_parameters

response_headers: ContextVar[Mapping[str, str] | None] = ContextVar("headers", default=None)
"""The headers of the latest response in this thread, which LlamaIndex does not pass on."""


def connect(llm: LLM) -> LLM:
    """Return `llm`, or a copy of it that has its client made and the SDK's retries off."""
    if has_sdk_client(llm):
        twin: Any = llm.model_copy(update={"max_retries": 0})
        client = twin._get_client() if hasattr(twin, "_get_client") else twin._client
        twin._client = client = client.with_options(max_retries=0)
        if is_a(llm, "OpenAI"):
            _keep_headers(client.chat.completions)
        elif is_a(llm, "OpenAIResponses"):
            _keep_headers(client.responses)
    elif is_a(llm, "Ollama"):
        twin = llm.model_copy()
        twin._client = twin.client
        twin.get_context_window()
    else:
        return llm
    connected: LLM = twin
    return connected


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


def _keep_headers(resource: Any) -> None:
    """Make `create` on a private copy of an SDK client note each response's headers."""
    raw: Callable[..., Any] = resource.with_raw_response.create

    def create(**arguments: Any) -> Any:
        response = raw(**arguments)
        response_headers.set(response.headers)
        return response.parse()

    resource.create = create
