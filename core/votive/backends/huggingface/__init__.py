"""Local models, through transformers. Only `backend` and `settings` import without torch."""

from votive.backends.huggingface.backend import HuggingFaceBackend

__all__ = ["HuggingFaceBackend"]
