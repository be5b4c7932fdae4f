"""votive for LangChain: a runnable, a chat model, a tool, and any chat model as a voter."""

from votive import VotiveError

try:
    import langchain_core  # noqa: F401
except ImportError:

    class _MissingExtraError(VotiveError, ImportError):
        """Code that probes for an optional import expects an ImportError."""

    raise _MissingExtraError(
        "langchain_votive needs the package langchain_core, which is not installed. "
        'Install the extra: pip install "votive[langchain]"'
    ) from None

from langchain_votive.backend import LangChainBackend
from langchain_votive.chat_model import ChatVotive
from langchain_votive.runnable import VotiveRunnable
from langchain_votive.tool import VotiveTool

__all__ = ["ChatVotive", "LangChainBackend", "VotiveRunnable", "VotiveTool"]
