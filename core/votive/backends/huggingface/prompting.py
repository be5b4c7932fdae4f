"""Encodes a Request as model inputs. Only the template writes control tokens, never a user."""

from __future__ import annotations

import inspect
import io
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count, groupby
from typing import Any

from jinja2 import TemplateError

from votive.backends.base import Request
from votive.backends.huggingface.checkpoint import Checkpoint, one_line
from votive.backends.huggingface.parsing import Tool, described, offered
from votive.errors import BackendError
from votive.sample import Message
from votive.support.checks import encodable, require_extra
from votive.support.images import Image

Inputs = dict[str, Any]

# Left to begin its own reply, a small chat model puts its probability on "The", not on a label.
_BEFORE_LABEL = "Answer:"
_SANITISE = "sanitize_control_tokens"
# Far more characters than a token holds on average, in any tokenizer.
_CHARACTERS_PER_TOKEN = 16


def encode(checkpoint: Checkpoint, request: Request) -> Inputs:
    """Return the tensors for one row. Raise a fatal error if the model cannot take the request."""
    if checkpoint.processor is None and any(message.images for message in request.messages):
        advice = "Give its processor as tokenizer=." if checkpoint.has_vision else None
        raise BackendError(
            f"{checkpoint.label} reads only text, but the question has an image. "
            + (advice or "Choose a vision-language model."),
            fatal=True,
        )
    tools = offered(request)
    if tools and _template_takes_tools(checkpoint):
        messages = [replace(m, content=encodable(m.content)) for m in request.messages]
    else:
        messages, tools = _with_tools_as_text(request.messages, tools), ()
    _precheck_length(checkpoint, messages)
    opening = _BEFORE_LABEL if request.options and not checkpoint.config.is_encoder_decoder else ""
    reader = checkpoint.processor or checkpoint.tokenizer
    if reader.chat_template or "chat_template" in checkpoint.settings.template_kwargs:
        inputs = _through_template(checkpoint, messages, opening, tools)
    else:
        inputs = _as_transcript(checkpoint, messages, opening)
    length = inputs["input_ids"].shape[1]
    # A decoder needs room for at least one token of reply.
    needed = length + (not checkpoint.config.is_encoder_decoder)
    if checkpoint.window is not None and needed > checkpoint.window:
        raise _too_long(checkpoint, f"{length:,}")
    return inputs


def _template_takes_tools(checkpoint: Checkpoint) -> bool:
    """Check whether the chat template shows a tool to the model. Many ignore them."""
    reader = checkpoint.processor or checkpoint.tokenizer
    content = [{"type": "text", "text": "Hi"}] if checkpoint.processor else "Hi"
    schema = {"type": "object", "properties": {}, "required": []}
    tool = {"name": "a_trial_tool", "description": "Does nothing.", "parameters": schema}
    try:
        text = reader.apply_chat_template(
            [{"role": "user", "content": content}],
            tools=[{"type": "function", "function": tool}],
            **{**checkpoint.settings.template_kwargs, "tokenize": False},
        )
    except (TemplateError, ValueError):  # the second, if it has no template
        return False
    return tool["name"] in text


def _with_tools_as_text(messages: Sequence[Message], tools: Sequence[Tool]) -> list[Message]:
    turns = list(messages)
    if tools:
        own = turns.pop(0) if turns[0].role == "system" else Message("system")
        turns.insert(0, replace(own, content=f"{own.content}\n\n{described(tools)}".lstrip()))
    return [_as_text(turn) for turn in turns]


def _as_text(message: Message) -> Message:
    """Convert earlier tool calls to text, since most templates would silently drop them."""
    calls = [json.dumps({"name": c.name, "arguments": c.arguments}) for c in message.tool_calls]
    content = "\n".join(filter(None, (message.content, *calls)))
    role = "user" if message.role == "tool" else message.role
    return Message(role, encodable(content), message.images)


def _precheck_length(checkpoint: Checkpoint, messages: Sequence[Message]) -> None:
    """Refuse a huge prompt by its beginning alone, as tokenising megabytes takes seconds."""
    if checkpoint.window is None:
        return
    text = "\n".join(message.content for message in messages)
    enough = checkpoint.window * _CHARACTERS_PER_TOKEN
    if len(text) > enough and (found := checkpoint.count_tokens(text[:enough])) > checkpoint.window:
        raise _too_long(checkpoint, f"over {found:,}")


def _too_long(checkpoint: Checkpoint, length: str) -> BackendError:
    return BackendError(
        f"The prompt is {length} tokens long, too long for the context window of "
        f"{checkpoint.label}, which is {checkpoint.window:,}. Shorten the prompt or its context.",
        fatal=True,
    )


def _through_template(
    checkpoint: Checkpoint, messages: Sequence[Message], opening: str, tools: Sequence[Tool]
) -> Inputs:
    try:
        return _render(checkpoint, messages, opening, tools)
    except TemplateError:
        pass
    try:
        plain = _with_tools_as_text(messages, tools)
        return _render(checkpoint, _alternating(plain), opening, ())
    except TemplateError as error:
        raise BackendError(
            f"The chat template of {checkpoint.label} refuses these messages: {one_line(error)}",
            fatal=True,
        ) from error


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """Merge messages for a template that has no system role, or needs alternating turns."""
    merged = []
    spoken = (replace(m, role="user") if m.role == "system" else m for m in messages)
    for role, group in groupby(spoken, lambda message: message.role):
        turns = list(group)
        images = tuple(image for turn in turns for image in turn.images)
        merged.append(Message(role, "\n\n".join(turn.content for turn in turns), images))
    return merged


def _render(
    checkpoint: Checkpoint, messages: Sequence[Message], opening: str, tools: Sequence[Tool]
) -> Inputs:
    if opening:
        messages = [*messages, Message("assistant", opening)]
    options = {
        **checkpoint.settings.template_kwargs,
        "add_generation_prompt": not opening,
        "continue_final_message": bool(opening),
        "tokenize": True,
        "return_dict": True,
        "return_tensors": "pt",
    }
    processor = checkpoint.processor
    control = [*checkpoint.special_tokens.values(), _image_token(processor)]
    chat = _turns(messages, control)
    if tools:
        options["tools"] = _escaped(tools, control)
    if processor is None:
        if _sanitises(checkpoint):
            options[_SANITISE] = True
        else:  # transformers 5.15 would silently pass that on to the template
            chat = _escaped(chat, control)
        quiet = {"verbose": False}
        return dict(
            checkpoint.tokenizer.apply_chat_template(chat, tokenizer_kwargs=quiet, **options)
        )
    # Some processors, such as SmolVLM's, fail on text that transformers has sanitised.
    images = []
    for turn, message in zip(chat, messages, strict=True):
        own = [to_pil(image) for image in message.images]
        images += own
        parts = [{"type": "image", "image": pil_image} for pil_image in own]
        parts.append({"type": "text", "text": _escape_tokens(message.content, control)})
        turn["content"] = parts
    if _sanitises(checkpoint):
        options[_SANITISE] = False
    arguments = {**tiling(processor, images), **checkpoint.settings.processor_kwargs}
    return dict(processor.apply_chat_template(chat, processor_kwargs=arguments, **options))


def _sanitises(checkpoint: Checkpoint) -> bool:
    return _SANITISE in inspect.signature(checkpoint.tokenizer.apply_chat_template).parameters


def _turns(messages: Sequence[Message], control: Sequence[str]) -> list[dict[str, Any]]:
    """Write messages as chat templates take them, with each tool result named after its call."""
    turns, waiting = [], []
    numbers = count(1)
    for message in messages:
        turn: dict[str, Any] = {"role": message.role, "content": message.content}
        if message.tool_calls:
            # Mistral's templates accept only ids of nine characters.
            waiting = [(call, f"call{next(numbers):05}") for call in message.tool_calls]
            calls = [
                {"type": "function", "id": id, "function": call.model_dump(exclude={"id"})}
                for call, id in waiting
            ]
            turn["tool_calls"] = _escaped(calls, control)
        elif message.role == "tool" and waiting:
            ids = [call.id for call, _ in waiting]
            call, id = waiting.pop(
                ids.index(message.tool_call_id) if message.tool_call_id in ids else 0
            )
            turn |= {"tool_call_id": id, "name": _escaped(call.name, control)}
        turns.append(turn)
    return turns


def _escaped(value: Any, control: Sequence[str]) -> Any:
    """Escape control tokens throughout a JSON value. Transformers does not look at its keys."""
    if isinstance(value, Mapping):
        return {_escaped(key, control): _escaped(item, control) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escaped(item, control) for item in value]
    return _escape_tokens(encodable(value), control) if isinstance(value, str) else value


def _as_transcript(checkpoint: Checkpoint, messages: Sequence[Message], opening: str) -> Inputs:
    """Encode without a chat template: a lone question as it is, a conversation with role names."""
    if all(message.role != "assistant" for message in messages):
        lines = [*(message.content for message in messages), opening]
        text = "\n\n".join(filter(None, lines))
    else:
        lines = [f"{message.role.capitalize()}: {message.content}" for message in messages]
        text = "\n".join([*lines, f"Assistant: {opening}".rstrip()])
    text = _escape_tokens(text, checkpoint.special_tokens.values())
    if images := [to_pil(image) for message in messages for image in message.images]:
        text = _image_token(checkpoint.processor) * len(images) + text
        options = {"return_tensors": "pt", **checkpoint.settings.processor_kwargs}
        return dict(checkpoint.processor(text=text, images=images, **options))
    return dict(
        checkpoint.tokenizer(text, return_tensors="pt", return_token_type_ids=False, verbose=False)
    )


def _image_token(processor: Any) -> str:
    return str(getattr(processor, "image_token", None) or "")


def _escape_tokens(text: str, tokens: Iterable[str]) -> str:
    """Insert a space into each of `tokens` in `text`, so that it is tokenised as plain text."""
    found = [token for token in tokens if len(token) > 1 and token in text]
    if not found:
        return text
    return re.sub(f"(?={'|'.join(map(re.escape, found))})(.)", r"\1 ", text, flags=re.DOTALL)


def to_pil(image: Image) -> Any:
    """Decode an image to RGB, apply its EXIF rotation, and put it on a white background."""
    if image.data is None:
        raise BackendError(
            f"A local model takes no image by URL ({image.url!r:.100}), as votive downloads "
            "nothing that a prompt names. Fetch it, and give its path or its bytes.",
            fatal=True,
        )
    require_extra("hf", "An image for a local model", "PIL")
    import PIL.Image
    import PIL.ImageOps

    try:
        pil_image = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(image.data)))
        if pil_image.mode.startswith("I"):
            # Converting 16-bit grey would clip it to white.
            pil_image = pil_image.point(lambda level: level / 257).convert("L")
        background = PIL.Image.new("RGBA", pil_image.size, "white")
        return PIL.Image.alpha_composite(background, pil_image.convert("RGBA")).convert("RGB")
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise BackendError(f"An image cannot be decoded: {error}", fatal=True) from error


def tiling(processor: Any, images: Sequence[Any]) -> dict[str, Any]:
    """Return processor arguments that request no more tiles than the images can fill.

    SmolVLM and Idefics3 enlarge every image to 2,048 pixels or so and encode up to 17 tiles of it,
    although one tile may hold all that a small image has.
    """
    resizer = processor.image_processor
    tile, full = (
        dict(getattr(resizer, name, None) or {}).get("longest_edge")
        for name in ("max_image_size", "size")
    )
    if not (images and tile and full and getattr(resizer, "do_image_splitting", False)):
        return {}
    longest = max(max(pil_image.size) for pil_image in images)
    return {"size": {"longest_edge": min(full, math.ceil(longest / tile) * tile)}}
