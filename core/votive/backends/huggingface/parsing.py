"""Detects the end of a reply, and splits its tokens into thinking, text and tool calls.

The tokenizer's response template is used if it has one. Otherwise the usual markers are looked for,
in text that still holds its special tokens, since many models mark their thinking with them.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from votive.backends.base import Request
from votive.backends.huggingface.checkpoint import Checkpoint
from votive.backends.openai_formats import read_tool_call
from votive.sample import Sample, ToolCall

MARKERS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<|channel>thought": "<channel|>",
    "<seed:think>": "</seed:think>",
    "<|START_THINKING|>": "<|END_THINKING|>",
}
"""Maps each opening marker to its closing one."""

# gpt-oss writes several messages, each to a channel.
CHANNEL = "<|channel|>"
FINAL_CHANNEL = f"{CHANNEL}final<|message|>"
_MESSAGE = re.compile(r"(.*?)(?:<\|message\|>|\Z)(.*?)(?:<\|end\|>|<\|call\|>|\Z)", re.DOTALL)
_RECIPIENT = re.compile(r"to=functions\.([\w.-]+)")


def left_open(prompt: str) -> str:
    """Return the marker with which a chat template has opened the model's thinking, if any."""
    return next((marker for marker in MARKERS if prompt.rstrip().endswith(marker)), "")


def split_thinking(text: str, special: Collection[str]) -> tuple[str, str]:
    """Return the thinking and the reply. `special` holds the special tokens that the model wrote.

    A marker made of ordinary tokens counts only at the start, as a reply may talk about one.
    """
    if CHANNEL in special:
        return _split_channels(text)
    for opening, closing in MARKERS.items():
        if closing in special or any(opening.startswith(token) for token in special):
            thinking, _, reply = text.rpartition(closing)
            reply, _, unfinished = reply.partition(opening)
            return (thinking + unfinished).replace(opening, ""), reply
        if text.lstrip().startswith(opening):
            thinking, _, reply = text.lstrip().removeprefix(opening).partition(closing)
            return thinking, reply
    return "", text


def _split_channels(text: str) -> tuple[str, str]:
    thinking, reply = [], ""
    for header, body in _MESSAGE.findall(text):
        if tool := _RECIPIENT.search(header):
            reply += f'<tool_call>{{"name": "{tool[1]}", "arguments": {body}}}</tool_call>'
        elif f"{CHANNEL}final" in header:
            reply += body
        else:
            thinking.append(body)
    return "\n".join(thinking), reply


Tool = Mapping[str, Any]

# The markers of Qwen and Hermes, Mistral, Llama, Granite and Phi.
_CALL = re.compile(r"<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<\|tool_call\|>")
_NAME_FIRST = re.compile(r"\s*([\w.-]+)(?:\[CALL_ID\]\w+)?\[ARGS\]")
_FENCE = re.compile(r"\s*(?:```(?:json)?\s*)?")


def offered(request: Request) -> Sequence[Tool]:
    return () if request.tool_choice == "none" else request.tools


def required(request: Request) -> Sequence[Tool]:
    """Return the tools of which the reply must call one. It is empty if a plain reply will do."""
    if request.tool_choice in (None, "auto", "none"):
        return ()
    named = [tool for tool in request.tools if tool["function"]["name"] == request.tool_choice]
    return named or request.tools


def described(tools: Sequence[Tool]) -> str:
    """Return the system message for a template that ignores tools."""
    listing = "\n".join(json.dumps(t["function"], ensure_ascii=False, default=dict) for t in tools)
    return (
        f"You can call these tools:\n{listing}\n\nTo call one, reply with only "
        '{"name": <its name>, "arguments": <an object>}. Its result will be sent to you.'
    )


def read_calls(reply: str, tools: Sequence[Tool]) -> tuple[str, tuple[ToolCall, ...]]:
    """Return the words before a reply's calls, and the calls. Raise ValueError for a broken one."""
    words, *calls = _CALL.split(reply)
    if not calls:
        # Without a marker, only JSON that begins by naming a tool is a call.
        names = "|".join(re.escape(tool["function"]["name"]) for tool in tools)
        start = rf'\[?\s*\{{\s*(?:"type":\s*"function",\s*)?"name"\s*:\s*"(?:{names})"'
        if not re.match(_FENCE.pattern + start, reply):
            return reply, ()
        words, calls = "", [reply]
    return words, tuple(as_call(value) for text in calls for value in _values(text))


def as_call(value: Any) -> ToolCall:
    """Convert a call in any of the usual JSON forms. Raise ValueError if it is none of them."""
    try:
        function = value.get("function", value)
        arguments = function.get("arguments", function.get("parameters"))
        return read_tool_call({"function": {"name": function["name"], "arguments": arguments}})
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"Not a tool call: {value!r:.80}") from error


def _values(text: str) -> list[Any]:
    """Read the JSON values at the start of `text`. At least one must be there."""
    decode = json.JSONDecoder().raw_decode
    if named := _NAME_FIRST.match(text):
        return [{"name": named[1], "arguments": decode(text[named.end() :].lstrip())[0]}]
    values: list[Any] = []
    text = _FENCE.sub("", text, count=1)
    while not values or text.startswith("{"):
        value, end = decode(text)
        values += value if isinstance(value, list) else [value]
        text = text[end:].lstrip(" \n;,")
    return values


# Enough tokens to hold a marker that is spelled byte by byte, and the space after it.
MARKER_TOKENS = 32
_THINKING_FIELDS = ("reasoning_content", "thinking", "reasoning")


class Parts(NamedTuple):
    thinking: str
    text: str
    calls: tuple[ToolCall, ...] = ()
    broken_call: str | None = None
    """The reply, if it holds a tool call that cannot be read."""


class Parser:
    """Uses the tokenizer's own response template if it has one, and else the usual markers."""

    def __init__(self, checkpoint: Checkpoint, prompt: list[int], tools: Sequence[Tool]) -> None:
        self._checkpoint, self._tools = checkpoint, tools
        self.opening = left_open(checkpoint.decode(prompt[-MARKER_TOKENS:], special=True))
        self._template = _response_template(checkpoint, with_tools=bool(tools))
        self._prefix = prompt
        if self._template is not None and not self._finds_the_reply():
            self._prefix = checkpoint.token_ids(self.opening)

    def parse(self, tokens: list[int]) -> Parts:
        names = self._checkpoint.special_tokens
        special = {names[token] for token in tokens if token in names}
        whole = self._checkpoint.decode(tokens, special=True)
        thinking, text = split_thinking(self.opening + whole, special)
        calls: tuple[ToolCall, ...] = ()
        try:
            if self._template is not None:
                parts = self._by_template(tokens)
                calls = parts.calls
                # A template may know nothing of thinking, and leave it in the text.
                if parts.thinking or not thinking.strip():
                    thinking, text = parts.thinking, parts.text
            if self._tools and not calls:
                text, calls = read_calls(text, self._tools)
        except (ValueError, KeyError, TypeError, RecursionError):
            if self._tools:
                return Parts(_without(special, thinking), "", broken_call=text)
        return Parts(_without(special, thinking), _without(special, text).lstrip(), calls)

    def _by_template(self, tokens: list[int]) -> Parts:
        message = self._message(tokens)
        thinking = next((message[name] for name in _THINKING_FIELDS if message.get(name)), "")
        calls = (message.get("tool_calls") or ()) if self._tools else ()
        return Parts(str(thinking), str(message.get("content") or ""), tuple(map(as_call, calls)))

    def _message(self, tokens: list[int]) -> Any:
        # An empty list would be taken for an empty batch of replies.
        return self._checkpoint.tokenizer.parse_response(
            tokens or "", self._template, prefix=self._prefix, tools=list(self._tools) or None
        )

    def _finds_the_reply(self) -> bool:
        """Check that the parser finds where the reply starts. Else it would return the prompt."""
        try:
            message = self._message([])
        except (ValueError, KeyError, TypeError):
            return True  # it may require a field that only a reply has
        return not (message.get("content") or message.get("tool_calls"))


def _response_template(checkpoint: Checkpoint, *, with_tools: bool) -> Any:
    tokenizer = checkpoint.tokenizer
    own = getattr(tokenizer, "response_template", None)
    if own or not with_tools:
        return own
    try:
        # Transformers' own server has templates for some architectures whose tokenizers lack one.
        from transformers.cli.serving.utils import get_response_template

        return get_response_template(tokenizer, checkpoint.config)
    except (ImportError, AttributeError):  # in transformers 5.15 it takes a model, not a config
        return None


def _without(special: set[str], text: str) -> str:
    for token in special:
        text = text.replace(token, "")
    return text


class Replies:
    def __init__(
        self, checkpoint: Checkpoint, model: Any, prompt: list[int], request: Request, limit: int
    ) -> None:
        """`prompt` holds the tokens that the reply continues: none for an encoder-decoder model."""
        self.limit = limit
        self._decode = checkpoint.decode
        self.parser = Parser(checkpoint, prompt, offered(request))
        self._stop = [sequence for sequence in request.stop if sequence]
        # A token holds at least a byte. The spare ones keep a leading space and a split character.
        self._tail = max((len(s.encode(errors="replace")) for s in self._stop), default=0) + 4
        stated = getattr(model.generation_config, "eos_token_id", None)
        ends = [
            *(stated if isinstance(stated, list) else [stated]),
            checkpoint.tokenizer.eos_token_id,
        ]
        self.ends: set[int] = {token for token in ends if token is not None}
        # A reply's text has no special tokens, so as stop sequences they are known by their ids.
        special = checkpoint.special_tokens.items() if self._stop else ()
        self._stop_tokens = self.ends | {i for i, token in special if token in self._stop}

    def finished(
        self, tokens: list[int], temperature: float, logprob: float, *, complete: bool = False
    ) -> Sample[Any] | None:
        """Return the Sample if the last of `tokens` ends the reply, or else None.

        A reply is `complete` if its constraint allows nothing more, so it needs no end token.
        """
        ended = tokens[-1] in self._stop_tokens
        full = len(tokens) >= self.limit
        if not (ended or complete or full or self._may_have_stopped(tokens)):
            return None
        thinking, text, calls, broken_call = self.parser.parse(tokens[: -1 if ended else None])
        stops = [at for sequence in self._stop if (at := text.find(sequence)) >= 0]
        if not (ended or complete or full or stops):
            return None
        return Sample(
            text=text[: min(stops, default=None)].strip(),
            reasoning=thinking.strip() or None,
            tool_calls=calls,
            extra={} if broken_call is None else {"unreadable_tool_calls": [broken_call]},
            temperature=temperature,
            cut_off=not (ended or complete or stops),
            output_tokens=len(tokens),
            logprob=logprob / len(tokens),
        )

    def _may_have_stopped(self, tokens: list[int]) -> bool:
        if not self._stop:
            return False
        tail = self._decode(tokens[-self._tail :])
        return any(sequence in tail for sequence in self._stop)
