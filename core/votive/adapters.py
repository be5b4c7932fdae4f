"""What the author of a backend needs, besides `votive` itself.

Subclass `ProviderBackend` and write `open` and `send`. The OpenAI, LangChain and LlamaIndex
backends are built this way, so they treat refused parameters, finish reasons and usage alike.
"""

from votive.backends.base import BackendDescription, Feature
from votive.backends.openai_formats import (
    chat_turn,
    read_chat_completion,
    read_response,
    responses_input,
    responses_parameters,
)
from votive.backends.parameters import (
    TOKEN_LIMITS,
    ParameterSupport,
    QuestionState,
    Route,
    ollama_format,
)
from votive.backends.provider import Failure, ProviderBackend, is_server_client, public_settings
from votive.backends.replies import (
    Reply,
    make_sample,
    mean_logprob,
    nested,
    read_finish_reason,
    read_usage,
)
from votive.engine.traffic import WrapperBackend

__all__ = [
    "TOKEN_LIMITS",
    "BackendDescription",
    "Failure",
    "Feature",
    "ParameterSupport",
    "ProviderBackend",
    "QuestionState",
    "Reply",
    "Route",
    "WrapperBackend",
    "chat_turn",
    "is_server_client",
    "make_sample",
    "mean_logprob",
    "nested",
    "ollama_format",
    "public_settings",
    "read_chat_completion",
    "read_finish_reason",
    "read_response",
    "read_usage",
    "responses_input",
    "responses_parameters",
]
