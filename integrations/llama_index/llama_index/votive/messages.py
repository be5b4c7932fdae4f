"""Translate messages, tools and replies between votive and LlamaIndex.

A reply's thinking and its signatures travel as JSON in `extra`, and go back to the LLM that signed
them. Claude and Gemini refuse the step after a tool call without them.
"""

from __future__ import annotations

import base64
import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from traceback import walk_tb
from typing import Any, NamedTuple

from llama_index.core.base.llms.types import CacheControl, CachePoint, ThinkingBlock, ToolCallBlock
from llama_index.core.llms import LLM, ChatMessage, ChatResponse, ImageBlock, TextBlock
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.tools import FunctionTool, ToolMetadata
from llama_index.votive.sampling import is_a
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from votive import Image, InputError, Message, Request, ToolCall
from votive.adapters import Reply, make_sample, nested, read_finish_reason, read_usage
from votive.backends.openai_formats import UNSIGNED_CALL, chat_turn
from votive.sample import ATTACHMENTS, CACHE_MARKERS

_ROLES = {"model": "assistant", "chatbot": "assistant", "function": "tool"}
_GIVEN = "llama_index_given"

PROVIDER_DATA = "votive_provider_data"
"""The key in a message's `additional_kwargs` of what its backend needs back in a later turn."""


class _Given(NamedTuple):
    """A message's own blocks. A Message has no place for their order, or for audio and files."""

    blocks: Sequence[Any]
    attachments: Sequence[Any]
    text: str
    images: int

    def blocks_of(self, message: Message, rebuilt: list[Any]) -> list[Any]:
        """Return these blocks, or the `rebuilt` ones if votive has a change or a marker to add."""
        same = (message.content, len(message.images)) == (self.text, self.images)
        plain = same and CACHE_MARKERS not in message.extra
        return list(self.blocks) if plain else [*self.attachments, *rebuilt]


def to_chat(
    messages: Sequence[Message], llm: LLM | None = None, *, marked: bool = False
) -> list[ChatMessage]:
    """Convert messages for `llm`, with a CachePoint at each prompt-cache marker if `marked`."""
    system_prompt = llm.system_prompt if llm is not None else None
    chat = [ChatMessage(role="system", content=system_prompt)] if system_prompt else []
    for message in messages:
        blocks: list[Any] = [_image_block(image) for image in message.images]
        if marked and isinstance(parts := chat_turn(message, marked=True)["content"], list):
            blocks += [block for part in parts for block in _marked_blocks(part)]
        elif message.content or not (blocks or message.tool_calls):
            blocks.append(TextBlock(text=message.content))
        if given := message.extra.get(_GIVEN):
            blocks = given.blocks_of(message, blocks)
        blocks += call_blocks(message.tool_calls)
        extra = {"tool_call_id": message.tool_call_id} if message.tool_call_id else {}
        turn = ChatMessage(role=message.role, blocks=blocks, additional_kwargs=extra)
        chat.append(_for_llm(turn, message.extra, llm))
    return chat


def call_blocks(calls: Sequence[ToolCall]) -> list[ToolCallBlock]:
    return [
        ToolCallBlock(
            tool_call_id=c.id or f"call_{index}", tool_name=c.name, tool_kwargs=c.arguments
        )
        for index, c in enumerate(calls)
    ]


def need_writing(messages: Sequence[Message]) -> bool:
    """Tell if messages hold what only votive can write, and nothing that only LlamaIndex can."""
    kept = {name for message in messages for name in message.extra} - {_GIVEN}
    return bool(kept) and ATTACHMENTS not in kept


def from_chat(message: ChatMessage) -> Message:
    """Convert a message. A CachePoint becomes a cache marker, and thinking goes in `extra`."""
    texts: list[dict[str, Any]] = []
    images, attachments = [], []
    said = [b for b in message.blocks if not isinstance(b, ToolCallBlock | ThinkingBlock)]
    for block in said:
        if isinstance(block, TextBlock):
            texts.append({"type": "text", "text": block.text})
        elif isinstance(block, ImageBlock):
            data = block.resolve_image().read() if block.image else None
            images.append(load_image(data, block.path, block.url))
        elif isinstance(block, CachePoint):
            if texts:
                control = block.cache_control
                texts[-1]["cache_control"] = {"type": control.type, "ttl": control.ttl}
        else:
            attachments.append(block)
    role = _ROLES.get(message.role.value, message.role.value)
    turn = Message.parse({"role": role, "content": texts, "tool_calls": _calls(message)})
    given = message.additional_kwargs
    extra = {**turn.extra, **({ATTACHMENTS: "llama_index_blocks"} if attachments else {})}
    if attachments or images or len(texts) > 1:
        extra[_GIVEN] = _Given(said, attachments, turn.content, len(images))
    extra |= _kept_thinking(message) | (given.get(PROVIDER_DATA) or {})
    call_id = given.get("tool_call_id") if turn.role == "tool" else None
    return replace(turn, images=tuple(images), tool_call_id=call_id, extra=extra)


def load_image(data: bytes | None, path: str | Path | None, url: object) -> Image:
    """An image from the three places where LlamaIndex keeps one. A URL is never fetched."""
    if data:
        return Image.load(data)
    if path:
        return Image.load(Path(path))
    if not str(url).lower().startswith(("http://", "https://", "data:")):
        raise InputError(f"An image's URL must be an http(s) or data URL, not {url!s:.80}.")
    return Image.load(str(url))


def to_tools(request: Request) -> list[FunctionTool]:
    """The tools to offer. Offering just one is the only way to force it that every LLM knows."""
    functions = [tool.get("function", tool) for tool in request.tools]
    if request.tool_choice == "none":
        return []
    if request.tool_choice not in (None, "auto", "required"):
        functions = [entry for entry in functions if entry["name"] == request.tool_choice]
    return [_declared(entry) for entry in functions]


def read_reply(llm: LLM, response: ChatResponse, request: Request) -> Reply:
    """Read the one reply that LlamaIndex gives, with what its raw response adds."""
    blocks, raw = response.message.blocks, response.raw
    text = _text(blocks)
    extra = _kept_thinking(response.message)
    try:
        calls = _tool_calls(llm, response) if request.tools else ()
    except ValueError:
        # A call with broken arguments must not vote, and neither must the words around it.
        text, calls, extra = "", (), {"unreadable_tool_calls": []}
    added = response.additional_kwargs
    refusal = nested(raw, "choices", 0, "message", "refusal") or added.get("refusal")
    sample = make_sample(
        text,
        _finish_reason(llm, raw),
        stop=request.stop,
        refusal=refusal if isinstance(refusal, str) else None,
        reasoning="".join(b.content or "" for b in blocks if isinstance(b, ThinkingBlock)) or None,
        tool_calls=calls,
        extra=extra,
    )
    counts = (nested(raw, "usage"), nested(raw, "usage_metadata"), added)
    return Reply([sample], next(filter(None, map(read_usage, counts)), None)).described_by(raw)


def read_unfinished(error: Exception, request: Request) -> Reply | None:
    """Read the billed reply for which GoogleGenAI raises: one that is blocked or cut off."""
    if not str(error).startswith(("Response was terminated early", "Response has no candidates")):
        return None
    # The exception holds neither the text nor the token counts, but the call that raised it does.
    seen = (frame.f_locals.get("response") for frame, _ in walk_tb(error.__traceback__))
    raw = next((found for found in seen if hasattr(found, "usage_metadata")), None)
    candidate = nested(raw, "candidates", 0)
    parts = nested(candidate, "content", "parts") or ()
    text = "".join(part.text for part in parts if part.text and not part.thought)
    stated = str(error).partition(": ")[2].partition(" ")[0]
    reason = read_finish_reason(raw) or read_finish_reason(candidate) or stated or "error"
    sample = make_sample(text, reason, stop=request.stop)
    return Reply([sample], read_usage(nested(raw, "usage_metadata")))


def _marked_blocks(part: Mapping[str, Any]) -> Iterator[TextBlock | CachePoint]:
    if part["type"] == "text":
        yield TextBlock(text=part["text"])
    if control := part.get("cache_control"):
        yield CachePoint(cache_control=CacheControl(**control))


def _image_block(image: Image) -> ImageBlock:
    if image.data is None:
        return ImageBlock(url=image.url)
    return ImageBlock(image=base64.b64encode(image.data), image_mimetype=image.media_type)


def _declared(function: Mapping[str, Any]) -> FunctionTool:
    """A tool that is only described to the model; whoever asked for the vote runs it."""
    schema = function.get("parameters") or {"type": "object", "properties": {}}

    class Arguments(BaseModel):
        @classmethod
        def model_json_schema(cls, *args: Any, **kwargs: Any) -> dict[str, Any]:
            return copy.deepcopy(dict(schema))  # clients edit it in place

    class Metadata(ToolMetadata):
        def get_parameters_dict(self) -> dict[str, Any]:
            return Arguments.model_json_schema()  # the base class keeps only a few keys

    metadata = Metadata(function.get("description") or "", function["name"], Arguments)
    return FunctionTool(lambda: None, metadata)


def _tool_calls(llm: LLM, response: ChatResponse) -> tuple[ToolCall, ...]:
    # The blocks come first, because the LLM's own reader turns broken JSON into valid arguments.
    calls = [
        (block.tool_name, block.tool_kwargs, block.tool_call_id)
        for block in response.message.blocks
        if isinstance(block, ToolCallBlock)
    ]
    if not calls and isinstance(llm, FunctionCallingLLM):
        chosen = llm.get_tool_calls_from_response(response, error_on_no_tool_call=False)
        calls = [(call.tool_name, call.tool_kwargs, call.tool_id) for call in chosen]
    return tuple(
        ToolCall(name=name, arguments=json.loads(given) if isinstance(given, str) else given, id=id)
        for name, given, id in calls
    )


def _finish_reason(llm: Any, raw: object) -> str | None:
    if (tokens := nested(raw, "model_output")) is not None and hasattr(llm, "stopping_ids"):
        # HuggingFaceLLM gives only the tokens, and a finished reply ends on a stop token.
        eos = llm._model.generation_config.eos_token_id
        ends = {*llm.stopping_ids, *(eos if isinstance(eos, list) else [eos])}
        return "stop" if int(tokens[0][-1]) in ends else "length"
    return read_finish_reason(raw)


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


_KEPT = "llama_index_thinking"
# GoogleGenAI's list of signatures, one for each block.
_SIGNATURES = "thought_signatures"


def _kept_thinking(message: ChatMessage) -> dict[str, Any]:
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
    unedited = _text(message.blocks) == "".join(block.get("text") or "" for block in kept)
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


def _for_llm(message: ChatMessage, extra: Mapping[str, Any], llm: LLM | None) -> ChatMessage:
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


def _text(blocks: list[Any]) -> str:
    return "".join(block.text for block in blocks if isinstance(block, TextBlock))
