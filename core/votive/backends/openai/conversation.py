"""Write a question's messages and tools in chat-completions form."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from votive.backends.chat_completions import EXTRA
from votive.backends.parameters import QuestionState
from votive.message import Message
from votive.support.surrogates import encodable


class Conversation(QuestionState):
    """One question to an OpenAI-compatible server."""

    @cached_property
    def body(self) -> dict[str, Any]:
        """The part of the request body that is the same for every sample."""
        request = self.request
        parts: dict[str, Any] = {"messages": [_as_dict(message) for message in request.messages]}
        if request.tools:
            parts["tools"] = [dict(tool) for tool in request.tools]
            if request.tool_choice in ("auto", "none", "required"):
                parts["tool_choice"] = request.tool_choice
            elif request.tool_choice is not None:
                function = {"name": request.tool_choice}
                parts["tool_choice"] = {"type": "function", "function": function}
        return dict(encodable(parts))


def _as_dict(message: Message) -> dict[str, Any]:
    turn = message.to_dict()
    kept = dict(message.extra.get(EXTRA) or {})
    signatures = kept.pop("extra_content", {})
    for call in turn.get("tool_calls", ()):
        if call["id"] in signatures:
            call["extra_content"] = signatures[call["id"]]
    return kept | turn
