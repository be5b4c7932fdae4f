"""Carry a reply's thinking and its signatures through a vote, and back to the LLM that signed them.

Claude and Gemini refuse the step after a tool call without them. They travel as JSON in `extra`.
"""

from __future__ import annotations

import base64
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from llama_index.core.base.llms.types import ThinkingBlock, ToolCallBlock
from llama_index.core.llms import LLM, ChatMessage, TextBlock
from llama_index.votive.sampling import is_a
from pydantic_core import to_jsonable_python

from votive.backends.openai_formats import UNSIGNED_CALL

_KEPT = "llama_index_thinking"
# GoogleGenAI's list of signatures, one for each block.
_SIGNATURES = "thought_signatures"


def kept_thinking(message: ChatMessage) -> dict[str, Any]:
    """Return the `extra` that holds a reply's blocks in their order, if it has thinking to keep."""
    signatures = message.additional_kwargs.get(_SIGNATURES) or ()
    if not (any(signatures) or any(isinstance(b, ThinkingBlock) for b in message.blocks)):
        return {}
    blocks = [
        {**block.model_dump(), "signed": signature}
        for block, signature in zip_longest(message.blocks, signatures)
        if isinstance(block, ThinkingBlock | TextBlock | ToolCallBlock)
    ]
    return {_KEPT: to_jsonable_python(blocks, bytes_mode="base64", fallback=str)}


def with_thinking(message: ChatMessage, extra: Mapping[str, Any]) -> ChatMessage:
    """Put the kept thinking and signatures back among a reply's blocks."""
    if not (kept := extra.get(_KEPT)):
        return message
    unedited = text_of(message.blocks) == "".join(block.get("text") or "" for block in kept)
    blocks: list[tuple[Any, str | None]] = []
    rest = [b for b in message.blocks if not (unedited and isinstance(b, TextBlock))]
    for block in kept:
        if block["block_type"] == "thinking":
            # Gemini's is bytes, and the list of signatures has it too.
            details = {**block["additional_information"]}
            details.pop("thought_signature", None)
            thought = ThinkingBlock(**{**block, "additional_information": details})
            blocks.append((thought, block["signed"]))
        elif block["block_type"] == "text" and unedited:
            blocks.append((TextBlock(text=block["text"]), block["signed"]))
        elif block["block_type"] == "tool_call":
            ids = [getattr(other, "tool_call_id", "") for other in rest]
            if block["tool_call_id"] in ids:
                blocks.append((rest.pop(ids.index(block["tool_call_id"])), block["signed"]))
    blocks += [(block, None) for block in rest]
    signatures = [text and base64.urlsafe_b64decode(text) for _, text in blocks]
    return ChatMessage(
        role=message.role,
        blocks=[block for block, _ in blocks],
        additional_kwargs=message.additional_kwargs
        | ({_SIGNATURES: signatures} if any(signatures) else {}),
    )


def for_llm(message: ChatMessage, extra: Mapping[str, Any], llm: LLM | None) -> ChatMessage:
    """Add the thinking that `llm` can check to an earlier turn. Another LLM's is left out."""
    kept = extra.get(_KEPT) or ()
    if is_a(llm, "GoogleGenAI"):
        if any(block["signed"] for block in kept):
            return with_thinking(message, extra)
        if any(calls := [isinstance(block, ToolCallBlock) for block in message.blocks]):
            unsigned = base64.urlsafe_b64decode(UNSIGNED_CALL)
            message.additional_kwargs[_SIGNATURES] = [unsigned if c else None for c in calls]
    by_claude = any(block.get("additional_information", {}).get("signature") for block in kept)
    if by_claude and is_a(llm, "Anthropic", "BedrockConverse"):
        return with_thinking(message, extra)
    return message


def text_of(blocks: list[Any]) -> str:
    return "".join(block.text for block in blocks if isinstance(block, TextBlock))
