"""Give each model only its own reasoning back, when a conversation's turns come from several.

One provider requires its reasoning with each earlier tool call, and the next rejects the field or
cannot decrypt it. So a sample's `extra` names its author.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from votive.message import Message
from votive.sample import Sample

UNSIGNED_CALL = "skip_thought_signature_validator"
"""What Gemini takes in place of a signature, on a tool call that it did not write."""

_AUTHOR = "author"
_PRIVATE = (CHAT_EXTRA, RESPONSES_EXTRA)


def with_author(sample: Sample[Any], author: str) -> Sample[Any]:
    if sample.extra.keys().isdisjoint(_PRIVATE):
        return sample
    return sample.model_copy(update={"extra": {**sample.extra, _AUTHOR: author}})


def as_seen_by(message: Message, author: str, provider: str | None) -> Message:
    """Take another author's reasoning out of a turn, and add what `provider` needs in its place."""
    extra = dict(message.extra)
    if extra.get(_AUTHOR, author) != author:
        extra = {name: value for name, value in extra.items() if name not in _PRIVATE}
    if message.tool_calls and not extra.get(CHAT_EXTRA):
        if provider == "deepseek":
            extra[CHAT_EXTRA] = {"reasoning_content": ""}
        elif provider in ("gcp.gemini", "gcp.vertex_ai"):
            unsigned = {"google": {"thought_signature": UNSIGNED_CALL}}
            first = message.tool_calls[0].id or "call_0"
            extra[CHAT_EXTRA] = {"extra_content": {first: unsigned}}
    return replace(message, extra=extra) if extra != message.extra else message
