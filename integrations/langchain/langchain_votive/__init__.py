"""votive for LangChain: a runnable, a chat model, a tool, and any chat model as a voter."""

from votive.adapters import require_extra

require_extra("langchain", "langchain_votive", "langchain_core")

from langchain_votive.backend import LangChainBackend  # noqa: E402
from langchain_votive.chat_model import ChatVotive  # noqa: E402
from langchain_votive.runnable import VotiveRunnable  # noqa: E402
from langchain_votive.tool import VotiveTool  # noqa: E402

__all__ = ["ChatVotive", "LangChainBackend", "VotiveRunnable", "VotiveTool"]
