"""What the author of a backend or a framework integration needs, besides `votive` itself.

Subclass `ProviderBackend` and write `open` and `send`. The OpenAI, LangChain and LlamaIndex
backends are built this way, so they treat refused parameters, finish reasons and usage alike.
"""

from votive.backends.abstaining import ABSTAIN_MESSAGE, abstain_sentence
from votive.backends.base import BackendDescription, Feature
from votive.backends.chat_completions import read_chat_completion
from votive.backends.parameters import TOKEN_LIMITS, ParameterSupport, QuestionState
from votive.backends.pickling import public_settings
from votive.backends.provider import Failure, ProviderBackend, is_server_client
from votive.backends.replies import Reply, make_sample, nested, read_finish_reason, read_usage
from votive.backends.response_formats import ollama_format
from votive.components.metadata import vote_metadata
from votive.components.tools import ToolArguments, tool_report
from votive.components.voters import build_voter
from votive.support.checks import check_count, require_extra

__all__ = [
    "ABSTAIN_MESSAGE",
    "TOKEN_LIMITS",
    "BackendDescription",
    "Failure",
    "Feature",
    "ParameterSupport",
    "ProviderBackend",
    "QuestionState",
    "Reply",
    "ToolArguments",
    "abstain_sentence",
    "build_voter",
    "check_count",
    "is_server_client",
    "make_sample",
    "nested",
    "ollama_format",
    "public_settings",
    "read_chat_completion",
    "read_finish_reason",
    "read_usage",
    "require_extra",
    "tool_report",
    "vote_metadata",
]
