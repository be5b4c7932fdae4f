"""votive for LangChain: a chat model, a runnable, a tool, agent middleware and a decision model."""

from typing import TYPE_CHECKING, Any

from votive.adapters import require_extra

require_extra("langchain", "langchain_votive", "langchain_core")

from langchain_votive.backend import LangChainBackend  # noqa: E402
from langchain_votive.chat_model import ChatVotive  # noqa: E402
from langchain_votive.decisions import VotiveDecisionModel  # noqa: E402
from langchain_votive.runnable import VotiveRunnable  # noqa: E402
from langchain_votive.sources import cited_documents  # noqa: E402
from langchain_votive.tool import VotiveTool  # noqa: E402

if TYPE_CHECKING:
    from langchain_votive.middleware import VotiveMiddleware as VotiveMiddleware

# VotiveMiddleware is left out, so that `import *` works without the `agents` extra.
__all__ = [
    "ChatVotive",
    "LangChainBackend",
    "VotiveDecisionModel",
    "VotiveRunnable",
    "VotiveTool",
    "cited_documents",
]


def __getattr__(name: str) -> Any:
    if name != "VotiveMiddleware":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_extra("agents", "VotiveMiddleware", "langchain")
    from langchain_votive.middleware import VotiveMiddleware

    return VotiveMiddleware
