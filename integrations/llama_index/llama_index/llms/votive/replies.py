"""Convert a vote's reply to LlamaIndex's responses."""

from __future__ import annotations

from typing import Any, TypeVar, cast

from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage, ChatResponse, CompletionResponse, TextBlock
from llama_index.votive.messages import PROVIDER_DATA
from llama_index.votive.metadata import VoteMetadata
from llama_index.votive.thinking import with_thinking
from llama_index.votive.tracing import token_counts
from pydantic import BaseModel

from votive.chat.replies import ShownReply, abstain_sentence

M = TypeVar("M", bound=BaseModel)


def chat_response(reply: ShownReply, vote: VoteMetadata, delta: str | None = None) -> ChatResponse:
    """Build the response. The vote stays out of the message, which providers are sent again."""
    blocks: list[Any] = [TextBlock(text=reply.text)] if reply.text else []
    blocks += [
        ToolCallBlock(tool_call_id=call.id, tool_name=call.name, tool_kwargs=call.arguments)
        for call in reply.tool_calls
    ]
    extra = reply.sample.extra if reply.sample else {}
    kept = {PROVIDER_DATA: extra} if extra else {}
    message = ChatMessage(role="assistant", blocks=blocks, additional_kwargs=kept)
    return ChatResponse(
        message=with_thinking(message, extra),
        delta=delta,
        raw=vote,
        additional_kwargs={**vote, **token_counts(reply.result.usage)},
    )


def completion(response: ChatResponse) -> CompletionResponse:
    return CompletionResponse(
        text=response.message.content or "",
        delta=response.delta,
        raw=response.raw,
        additional_kwargs=response.additional_kwargs,
    )


class Chunks:
    """Builds a stream's responses. Each holds the text so far, and the last holds the vote."""

    def __init__(self, vote: VoteMetadata) -> None:
        self._vote = vote
        self._text = ""

    def add(self, piece: str | ShownReply) -> ChatResponse:
        if not isinstance(piece, str):
            return chat_response(piece, self._vote, delta="")
        self._text += piece
        return ChatResponse(message=ChatMessage(role="assistant", content=self._text), delta=piece)


def structured(reply: ShownReply, output_cls: type[M]) -> M:
    """Return the winning object. Like any LlamaIndex LLM that has none, raise ValueError."""
    if (reason := reply.result.abstain_reason) is not None:
        raise ValueError(f"No {output_cls.__name__} was returned. {abstain_sentence(reason)}")
    return cast(M, reply.result.answer)
