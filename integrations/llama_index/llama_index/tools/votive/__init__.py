"""votive as a tool for LlamaIndex agents."""

# This comes first because it names the extra if LlamaIndex is missing.
from llama_index.votive.backend import LlamaIndexBackend

# isort: split
from llama_index.tools.votive.spec import VotiveToolSpec

__all__ = ["LlamaIndexBackend", "VotiveToolSpec"]
