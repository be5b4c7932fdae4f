"""votive's claim check as a LlamaIndex evaluator."""

# This comes first because it names the extra if LlamaIndex is missing.
from llama_index.votive.backend import LlamaIndexBackend

# isort: split
from llama_index.evaluation.votive.evaluator import VotiveEvaluator

__all__ = ["LlamaIndexBackend", "VotiveEvaluator"]
