"""votive as a LlamaIndex query engine."""

# This comes first because it names the extra if LlamaIndex is missing.
from llama_index.votive.backend import LlamaIndexBackend

# isort: split
from llama_index.query_engine.votive.engine import VotiveQueryEngine

__all__ = ["LlamaIndexBackend", "VotiveQueryEngine"]
