"""What the author of a backend or a framework integration needs, besides `votive` itself.

Subclass `ProviderBackend` and write `open` and `send`. The OpenAI, LangChain and LlamaIndex
backends are built this way, so they treat refused parameters, finish reasons and usage alike.
"""

from votive.backends.base import BackendDescription, Feature
from votive.backends.chat_completions import chat_turn, read_chat_completion
from votive.backends.logprobs import mean_logprob
from votive.backends.parameters import TOKEN_LIMITS, ParameterSupport, QuestionState, ollama_format
from votive.backends.pickling import public_settings
from votive.backends.provider import Failure, ProviderBackend, is_server_client
from votive.backends.replies import Reply, make_sample, nested, read_finish_reason, read_usage
from votive.backends.responses_api import read_response, responses_input, responses_parameters
from votive.backends.server_errors import Route
from votive.chat.abstaining import ABSTAIN_MESSAGE, abstain_sentence
from votive.chat.arguments import build_voter, check_passages_from, find_passages
from votive.chat.call import AnyReply, ChatCall, read_tool_choice, with_tools
from votive.chat.replies import ReplyPolicy, ShownReply, usage_by_model, vote_metadata
from votive.chat.streaming import check_stream_first
from votive.chat.tools import ToolArguments, tool_report
from votive.engine.traffic import WrapperBackend
from votive.support.checks import check_count, require_extra

__all__ = [
    "ABSTAIN_MESSAGE",
    "TOKEN_LIMITS",
    "AnyReply",
    "BackendDescription",
    "ChatCall",
    "Failure",
    "Feature",
    "ParameterSupport",
    "ProviderBackend",
    "QuestionState",
    "Reply",
    "ReplyPolicy",
    "Route",
    "ShownReply",
    "ToolArguments",
    "WrapperBackend",
    "abstain_sentence",
    "build_voter",
    "chat_turn",
    "check_count",
    "check_passages_from",
    "check_stream_first",
    "find_passages",
    "is_server_client",
    "make_sample",
    "mean_logprob",
    "nested",
    "ollama_format",
    "public_settings",
    "read_chat_completion",
    "read_finish_reason",
    "read_response",
    "read_tool_choice",
    "read_usage",
    "require_extra",
    "responses_input",
    "responses_parameters",
    "tool_report",
    "usage_by_model",
    "vote_metadata",
    "with_tools",
]
