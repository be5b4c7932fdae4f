"""Convert the reply that a vote shows to a LangChain message."""

from __future__ import annotations

import json
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.tool import tool_call, tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk

from langchain_votive.messages import PROVIDER_DATA
from langchain_votive.sources import Passages, citations
from langchain_votive.usage import BY_MODEL, by_name, usage_metadata
from votive.chat.chat import ChatCall
from votive.chat.replies import ShownReply
from votive.chat.usage import usage_by_model
from votive.voter import config_of

CALL_REQUIRED = "call_required"


def as_message(call: ChatCall, shown: ShownReply, documents: Passages = ()) -> AIMessage:
    """Build the message. Claims that `documents` support become citations on its text."""
    result, voter = shown.result, call.voter
    spent = by_name(usage_by_model(voter, result, call.question.answer))
    pairs = zip(voter.models, result.models, strict=False)
    credited = next((model for model, r in pairs if r.name == result.model), voter.models[0])
    metadata = {
        **shown.metadata,
        "model_name": credited.name,
        "finish_reason": "tool_calls" if shown.tool_calls else "stop",
        BY_MODEL: spent,
    }
    if shown.sample is not None and shown.sample.extra:
        metadata[PROVIDER_DATA] = shown.sample.extra
    if result.abstained and call.question.tool_choice == "required":
        metadata[CALL_REQUIRED] = True
    content: Any = shown.text
    if not result.abstained and (cited := citations(result.claims, documents)):
        content = [{"type": "text", "text": shown.text, "annotations": cited}]
        metadata["output_version"] = "v1"
    return AIMessage(
        content,
        tool_calls=[tool_call(name=c.name, args=c.arguments, id=c.id) for c in shown.tool_calls],
        response_metadata=metadata,
        usage_metadata=usage_metadata(result.usage),
    )


def piece_chunk(
    call: ChatCall, piece: str | ShownReply, documents: Passages
) -> ChatGenerationChunk:
    """Convert a piece of an early stream: some text, or the verdict that ends it."""
    if not isinstance(piece, str):
        return last_chunk(as_message(call, piece, documents), text_was_sent=True)
    # Only text in a block can be given citations by a later chunk.
    citable = documents and config_of(call.voter).claims is not None
    content: Any = [{"type": "text", "text": piece, "index": 0}] if citable else piece
    return ChatGenerationChunk(message=AIMessageChunk(content=content))


def last_chunk(message: AIMessage, *, text_was_sent: bool = False) -> ChatGenerationChunk:
    """Convert a whole message to the chunk that ends a stream."""
    calls = [
        tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=i)
        for i, call in enumerate(message.tool_calls)
    ]
    content = message.content
    if text_was_sent:
        blocks = [block for block in content if isinstance(block, dict)]
        content = [{**block, "text": "", "index": 0} for block in blocks] or ""
    return ChatGenerationChunk(
        message=AIMessageChunk(
            content=content,
            tool_call_chunks=calls,
            response_metadata=message.response_metadata,
            usage_metadata=message.usage_metadata,
            chunk_position="last",
        )
    )
