"""A placeholder LLM, which keeps LlamaIndex from building its default OpenAI client."""

from __future__ import annotations

from typing import Any, NoReturn

from llama_index.core.llms import CustomLLM, LLMMetadata

from votive import ConfigError


class PlaceholderLLM(CustomLLM):
    """Refuses every call, so that it cannot be mistaken for a model."""

    @property
    def metadata(self) -> LLMMetadata:
        return LLMMetadata(model_name="votive")

    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> NoReturn:
        raise ConfigError("This placeholder is no model. Use VotiveSynthesizer.llm or a VotiveLLM.")

    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> NoReturn:
        self.complete(prompt)
