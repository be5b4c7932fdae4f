"""Convert a Result to the message that a chat model returns."""

from __future__ import annotations

import json
import uuid
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, UsageMetadata
from langchain_core.messages.tool import tool_call, tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk

from langchain_votive.messages import PROVIDER_DATA
from votive import Result
from votive.adapters import vote_metadata


def as_message(
    result: Result[Any], model_name: str, abstain_message: str, *, one_call: bool
) -> AIMessage:
    """Build the winner's message. With `one_call`, keep only the first of its tool calls."""
    winner = None if result.abstained else result.winner
    calls = winner.tool_calls[: 1 if one_call else None] if winner else ()
    text = abstain_message if result.abstained else result.prose
    if calls and text == str(result):
        text = ""  # no words came with the calls, and `prose` has fallen back on their JSON
    metadata = {
        **vote_metadata(result),
        "model_name": model_name,
        "finish_reason": "tool_calls" if calls else "stop",
    }
    if winner is not None and winner.extra:
        metadata[PROVIDER_DATA] = winner.extra
    usage = result.usage
    return AIMessage(
        text,
        tool_calls=[
            tool_call(name=c.name, args=c.arguments, id=c.id or f"call_{uuid.uuid4().hex[:24]}")
            for c in calls
        ],
        response_metadata=metadata,
        usage_metadata=UsageMetadata(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            total_tokens=usage.total_tokens,
        ),
    )


def as_chunk(message: AIMessage) -> ChatGenerationChunk:
    """Convert a whole message to the only chunk of a stream."""
    calls = [
        tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=i)
        for i, call in enumerate(message.tool_calls)
    ]
    return ChatGenerationChunk(
        message=AIMessageChunk(
            content=message.content,
            tool_call_chunks=calls,
            response_metadata=message.response_metadata,
            usage_metadata=message.usage_metadata,
            chunk_position="last",
        )
    )
