"""votive as a LlamaIndex query engine."""

from llama_index.response_synthesizers.votive import LlamaIndexBackend

__all__ = ["LlamaIndexBackend"]
