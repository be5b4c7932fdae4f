"""votive for LangChain: a chat model, a runnable, a tool, agent middleware and a decision model."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from votive import MissingExtraError
from votive.support.checks import require_extra

require_extra("langchain", "langchain_votive", "langchain_core")

from langchain_votive.backend import LangChainBackend  # noqa: E402
from langchain_votive.chat_model import ChatVotive  # noqa: E402
from langchain_votive.messages import cited_documents  # noqa: E402
from langchain_votive.runnable import VotiveRunnable, VotiveTool  # noqa: E402

if TYPE_CHECKING:
    from langchain_votive.decisions import VotiveDecisionModel as VotiveDecisionModel
    from langchain_votive.middleware import VotiveMiddleware as VotiveMiddleware

# The two names above are left out, so that `import *` works where they cannot be imported.
__all__ = [
    "ChatVotive",
    "LangChainBackend",
    "VotiveRunnable",
    "VotiveTool",
    "cited_documents",
]


def __getattr__(name: str) -> Any:
    if name == "VotiveDecisionModel":
        if find_spec("langchain_core.decisions") is None:
            raise MissingExtraError(
                "VotiveDecisionModel needs a langchain-core that has decision models, such as "
                '1.9.6. Upgrade it: pip install "langchain-core>=1.9.6"'
            )
        from langchain_votive.decisions import VotiveDecisionModel

        return VotiveDecisionModel
    if name != "VotiveMiddleware":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_extra("agents", "VotiveMiddleware", "langchain")
    from langchain_votive.middleware import VotiveMiddleware

    return VotiveMiddleware
