"""Translating messages, tools and replies between votive and LlamaIndex."""

from __future__ import annotations

import base64
import copy
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from llama_index.core.base.llms.types import ThinkingBlock, ToolCallBlock
from llama_index.core.llms import LLM, ChatMessage, ChatResponse, ImageBlock, TextBlock
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.tools import FunctionTool, ToolMetadata
from pydantic import BaseModel

from votive import Image, Message, Request, Sample, ToolCall, Usage, VotiveError

_ROLES = {"model": "assistant", "chatbot": "assistant", "function": "tool"}
# Where each provider's raw reply says why it ended.
_ENDINGS = (
    ("choices", 0, "finish_reason"),
    ("finish_reason",),
    ("done_reason",),
    ("stop_reason",),
    ("stopReason",),
    ("incomplete_details", "reason"),
)
_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_length", "content_filter", "safety"}


def to_chat(messages: Sequence[Message], system_prompt: str | None = None) -> list[ChatMessage]:
    chat = [ChatMessage(role="system", content=system_prompt)] if system_prompt else []
    for message in messages:
        blocks: list[Any] = [_image_block(image) for image in message.images]
        if message.content or not (blocks or message.tool_calls):
            blocks.append(TextBlock(text=message.content))
        blocks += [
            ToolCallBlock(
                tool_call_id=call.id or f"call_{index}",
                tool_name=call.name,
                tool_kwargs=call.arguments,
            )
            for index, call in enumerate(message.tool_calls)
        ]
        extra = {"tool_call_id": message.tool_call_id} if message.tool_call_id else {}
        chat.append(ChatMessage(role=message.role, blocks=blocks, additional_kwargs=extra))
    return chat


def from_chat(message: ChatMessage) -> Message:
    """One message of a rendered prompt template."""
    texts, images = [], []
    for block in message.blocks:
        if isinstance(block, TextBlock):
            texts.append(block.text)
        elif isinstance(block, ImageBlock):
            data = block.resolve_image().read() if block.image else None
            images.append(load_image(data, block.path, block.url))
        elif block.block_type != "cache":
            raise VotiveError(f"A template can hold text and images, not {block.block_type}.")
    role = _ROLES.get(message.role.value, message.role.value)
    turn = Message.parse((role, "\n".join(texts)))
    return Message(turn.role, turn.content, tuple(images))


def load_image(data: bytes | None, path: str | Path | None, url: object) -> Image:
    """An image from the three places where LlamaIndex keeps one. A URL is never fetched."""
    if data:
        return Image.load(data)
    if path:
        return Image.load(Path(path))
    if not str(url).lower().startswith(("http://", "https://", "data:")):
        raise VotiveError(f"An image's URL must be an http(s) or data URL, not {url!s:.80}.")
    return Image.load(str(url))


def to_tools(request: Request) -> list[FunctionTool]:
    """The tools to offer. Offering just one is the only way to force it that every LLM knows."""
    functions = [tool.get("function", tool) for tool in request.tools]
    if request.tool_choice == "none":
        return []
    if request.tool_choice not in (None, "auto", "required"):
        functions = [entry for entry in functions if entry["name"] == request.tool_choice]
    return [_declared(entry) for entry in functions]


def read_reply(
    llm: LLM, response: ChatResponse, request: Request, temperature: float | None
) -> tuple[Sample[Any], Usage]:
    blocks, raw = response.message.blocks, response.raw
    whole = "".join(block.text for block in blocks if isinstance(block, TextBlock))
    text = whole
    for stop in filter(None, request.stop):
        text = text.partition(stop)[0]
    try:
        calls = _tool_calls(llm, response) if request.tools else ()
    except ValueError:
        # A call with broken arguments must not vote, and neither must the words around it.
        text, calls = "", ()
    ending = _ending(llm, raw)
    refusal = _dig(raw, "choices", 0, "message", "refusal")
    thinking = "".join(b.content or "" for b in blocks if isinstance(b, ThinkingBlock))
    output_tokens = _tokens(response, "completion_tokens", "output_tokens")
    sample: Sample[Any] = Sample(
        text=refusal if refusal and isinstance(refusal, str) else text,
        temperature=temperature,
        cut_off=ending in _CUT_OFF and text == whole,
        refused=bool(refusal) or ending == "refusal",
        reasoning=thinking or None,
        tool_calls=calls,
        output_tokens=output_tokens or None,
    )
    input_tokens = _tokens(response, "prompt_tokens", "input_tokens")
    return sample, Usage(requests=1, input_tokens=input_tokens, output_tokens=output_tokens)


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

    metadata = ToolMetadata(function.get("description") or "", function["name"], Arguments)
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


def _ending(llm: Any, raw: object) -> str:
    """Why the reply ended, in the provider's word for it; empty if that is unknown."""
    if (tokens := _dig(raw, "model_output")) is not None and hasattr(llm, "stopping_ids"):
        # HuggingFaceLLM gives only the tokens, and a finished reply ends on a stop token.
        eos = llm._model.generation_config.eos_token_id
        ends = {*llm.stopping_ids, *(eos if isinstance(eos, list) else [eos])}
        return "stop" if int(tokens[0][-1]) in ends else "length"
    ending = next(filter(None, (_dig(raw, *path) for path in _ENDINGS)), "")
    return str(getattr(ending, "value", ending)).lower()


def _tokens(response: ChatResponse, *names: str) -> int:
    for holder in (_dig(response.raw, "usage"), response.additional_kwargs):
        for name in names:
            if isinstance(count := _dig(holder, name), int):
                return count
    return 0


def _dig(value: Any, *path: str | int) -> Any:
    """A nested value of a raw reply, which may be made of dicts or of objects; None if absent."""
    for step in path:
        if isinstance(step, int):
            value = value[step] if isinstance(value, list) and len(value) > step else None
        else:
            value = value.get(step) if isinstance(value, Mapping) else getattr(value, step, None)
    return value
