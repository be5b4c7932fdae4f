"""Convert a chat's history, which may hold tool calls and their results, to votive's messages."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from llama_index.core.base.llms.types import ThinkingBlock, ToolCallBlock
from llama_index.core.llms import ChatMessage
from llama_index.votive.messages import from_chat
from pydantic import BaseModel

from votive import InputError, Message

PROVIDER_DATA = "votive_provider_data"
"""The key in a message's `additional_kwargs` of what its backend needs back in a later turn."""


def checked_chat(messages: object) -> list[ChatMessage]:
    if not (
        isinstance(messages, list | tuple) and all(isinstance(m, ChatMessage) for m in messages)
    ):
        raise InputError(
            f"chat takes a list of ChatMessage, not {messages!r:.80}. Give a string to complete."
        )
    return list(messages)


def to_turn(message: ChatMessage) -> Message:
    """Convert one message. Another LLM's thinking is left out, since only that LLM can read it."""
    said = [b for b in message.blocks if not isinstance(b, ToolCallBlock | ThinkingBlock)]
    turn, given = from_chat(message.model_copy(update={"blocks": said})), message.additional_kwargs
    return replace(
        turn,
        tool_calls=Message.parse({"role": "assistant", "tool_calls": _calls(message)}).tool_calls,
        tool_call_id=given.get("tool_call_id") if turn.role == "tool" else None,
        extra={**turn.extra, **(given.get(PROVIDER_DATA) or {})},
    )


def _calls(message: ChatMessage) -> list[Any]:
    """List the tool calls in chat-completions form. Older histories have no such blocks."""
    return [
        {"id": b.tool_call_id, "function": {"name": b.tool_name, "arguments": b.tool_kwargs}}
        for b in message.blocks
        if isinstance(b, ToolCallBlock)
    ] or [
        call.model_dump() if isinstance(call, BaseModel) else call
        for call in message.additional_kwargs.get("tool_calls") or ()
    ]
