"""votive as a LlamaIndex LLM, for chat engines and agents."""

# This comes first because it names the extra if LlamaIndex is missing.
from llama_index.votive.backend import LlamaIndexBackend

# isort: split
from llama_index.llms.votive.llm import VotiveLLM
from llama_index.votive.vote import collect_votes

__all__ = ["LlamaIndexBackend", "VotiveLLM", "collect_votes"]
