"""Any server that speaks OpenAI's chat-completions API."""

from votive.backends.openai.backend import OpenAIBackend

__all__ = ["OpenAIBackend"]
