"""Warn when `index.as_chat_engine` is about to discard a VotiveSynthesizer."""

from __future__ import annotations

import inspect
import warnings

from llama_index.core.chat_engine.types import ChatMode
from llama_index.core.indices.base import BaseIndex
from llama_index.llms.votive import VotiveLLM

# as_chat_engine calls as_query_engine, which calls from_args. A subclass may add a few frames.
_MAX_DEPTH = 8


def warn_if_discarded() -> None:
    """Warn if the caller is building a chat engine that will not vote.

    All modes but one build their own synthesizer from `llm`, and LlamaIndex offers no hook there,
    so the call is found on the stack.
    """
    frame = inspect.currentframe()
    for depth in range(1, _MAX_DEPTH):
        if frame is None:
            return
        if frame.f_code is BaseIndex.as_chat_engine.__code__:
            given = frame.f_locals
            keeps_it = given["chat_mode"] == ChatMode.CONDENSE_QUESTION
            if not (keeps_it or isinstance(given["llm"], VotiveLLM)):
                warnings.warn(
                    "This chat engine will not vote: as_chat_engine discards response_synthesizer "
                    "unless chat_mode='condense_question'. Pass llm=synthesizer.llm, or any "
                    "VotiveLLM.",
                    stacklevel=depth + 1,
                )
            return
        frame = frame.f_back
