"""Local models, through transformers. `backend`, `classifier` and `settings` load no torch."""

from votive.backends.huggingface.backend import HuggingFaceBackend

__all__ = ["HuggingFaceBackend"]
