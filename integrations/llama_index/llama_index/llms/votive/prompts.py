"""Read what LlamaIndex's prompt templates say about a call: its passages, and its purpose."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from llama_index.core.chat_engine.condense_plus_context import DEFAULT_CONDENSE_PROMPT_TEMPLATE
from llama_index.core.llms import ChatMessage
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.prompts.prompt_type import PromptType
from llama_index.votive.sub_answers import SubAnswer, find_answer, quoted_in

from votive import InputError

_CONDENSE_START = DEFAULT_CONDENSE_PROMPT_TEMPLATE.partition("{")[0]
_CONDENSE_END = DEFAULT_CONDENSE_PROMPT_TEMPLATE.rpartition("}")[2]
# These replies only steer LlamaIndex, which parses them in formats of its own.
_INTERNAL = (
    PromptType.CHOICE_SELECT,
    PromptType.DECOMPOSE,
    PromptType.KEYWORD_EXTRACT,
    PromptType.KNOWLEDGE_TRIPLET_EXTRACT,
    PromptType.MULTI_SELECT,
    PromptType.QUERY_KEYWORD_EXTRACT,
    PromptType.RANKGPT_RERANK,
    PromptType.SINGLE_SELECT,
    PromptType.SUB_QUESTION,
    PromptType.TREE_INSERT,
    PromptType.TREE_SELECT,
    PromptType.TREE_SELECT_MULTIPLE,
    PromptType.VECTOR_STORE_QUERY,
)


class Prompt(list[ChatMessage]):
    """A call's messages, with what is known of the template that they were made from."""

    passages: Sequence[str] = ()
    query: str | None = None
    builds_on: Sequence[SubAnswer | None] = ()
    refines: bool = False
    """It quotes the model's own earlier answer, which must not count as evidence."""
    is_internal: bool = False
    """True if the reply only steers indexing or retrieval, and the user never sees it."""

    @classmethod
    def of(cls, messages: object) -> Prompt:
        if isinstance(messages, Prompt):
            return messages
        if isinstance(messages, list | tuple) and all(isinstance(m, ChatMessage) for m in messages):
            return cls(messages)
        raise InputError(
            f"chat takes a list of ChatMessage, not {messages!r:.80}. Give a string to complete."
        )

    @classmethod
    def from_template(
        cls,
        messages: Sequence[ChatMessage],
        template: BasePromptTemplate,
        arguments: Mapping[str, Any],
    ) -> Prompt:
        prompt, variables = cls(messages), {**template.kwargs, **arguments}
        prompt.is_internal = template.metadata.get("prompt_type") in _INTERNAL or (
            variables.keys() == {"chat_history", "question"}
            and "standalone question" in (messages[-1].content or "").lower()
        )
        query = variables.get("query_str")
        # In a chat, a judge needs the earlier turns too, and the last message is the bare query.
        if isinstance(query, str) and all(turn.role != "assistant" for turn in messages):
            prompt.query = query
        context = variables.get("context_str", variables.get("context_msg"))
        prompt.passages = _split(context) if isinstance(context, str) else []
        prompt.builds_on = quoted_in(prompt.passages)
        if isinstance(existing := variables.get("existing_answer"), str):
            prompt.refines, earlier = True, find_answer(existing)
            if earlier is None or not earlier.abstained:
                prompt.builds_on = [*prompt.builds_on, earlier]
            # The earlier passages are gone, but not the claims that they supported.
            prompt.passages = [*prompt.passages, *(earlier.supported_claims if earlier else ())]
        return prompt

    @classmethod
    def from_text(cls, text: str) -> Prompt:
        prompt = cls([ChatMessage(role="user", content=text)])
        prompt.is_internal = text.startswith(_CONDENSE_START) and text.endswith(_CONDENSE_END)
        return prompt


def _split(context: str) -> list[str]:
    """Split CitationQueryEngine's numbered sources, so that a citation names its passage."""
    starts = [0]
    if re.search(r"(?m)^Source 1:$", context):
        for heading in re.finditer(r"(?m)^Source (\d{1,4}):$", context):
            if int(heading[1]) == len(starts) + 1:
                starts.append(heading.start())
    return [context[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
