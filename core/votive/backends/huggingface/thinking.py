"""Separates a model's thinking from its reply, for tokenizers that have no response template.

The text still holds its special tokens, since many models mark their thinking with them.
"""

from __future__ import annotations

import re
from collections.abc import Collection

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
