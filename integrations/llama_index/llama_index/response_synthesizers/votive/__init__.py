"""votive as a LlamaIndex response synthesizer, and any LlamaIndex LLM as a voter."""

# This comes first because it names the extra if LlamaIndex is missing.
from llama_index.votive.backend import LlamaIndexBackend

# isort: split
from llama_index.response_synthesizers.votive.synthesizer import VotiveSynthesizer

__all__ = ["LlamaIndexBackend", "VotiveSynthesizer"]
