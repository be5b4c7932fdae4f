"""Splits a reply's tokens into thinking, text and tool calls."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from votive.backends.huggingface.checkpoint import Checkpoint
from votive.backends.huggingface.thinking import left_open, split_thinking
from votive.backends.huggingface.tools import Tool, as_call, read_calls
from votive.errors import BackendError
from votive.sample import ToolCall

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
    own = getattr(tokenizer, "response_template", tokenizer.init_kwargs.get("response_template"))
    parse = getattr(tokenizer, "parse_response", None)
    if parse is None or "tools" not in inspect.signature(parse).parameters:
        if own and with_tools:
            raise BackendError(
                f"Reading the tool calls of {checkpoint.label} needs transformers 5.15 or later.",
                fatal=True,
            )
        return None
    if own or not with_tools:
        return own
    try:
        # Transformers' own server has templates for some architectures whose tokenizers lack one.
        from transformers.cli.serving.utils import get_response_template

        return get_response_template(tokenizer, checkpoint.config)
    except (ImportError, AttributeError):  # the second, where it still takes a model
        return None


def _without(special: set[str], text: str) -> str:
    for token in special:
        text = text.replace(token, "")
    return text
