"""Add a chat call's tools and tool choice to a Question."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from votive.answers.base import AnswerType
from votive.errors import ConfigError
from votive.parsing.final_answer import is_declining
from votive.parsing.thinking import visible
from votive.question import Question

Tools = Sequence[Mapping[str, Any]]


def with_tools(question: Question, tools: Tools | None, tool_choice: object = None) -> Question:
    """Offer `tools`, in chat-completions form. If a call is required, no plain reply can win."""
    if not tools:
        return question
    choice = read_tool_choice(tool_choice, tools)
    answer = question.answer if choice in (None, "auto", "none") else _ToolCallsOnly()
    return dataclasses.replace(question, tools=tools, tool_choice=choice, answer=answer)


def read_tool_choice(given: object, tools: Tools) -> str | None:
    """Convert any provider's tool choice to "auto", "none", "required" or a tool's name."""
    match given:
        case None | False:
            return None
        case True | "any" | "required":
            return "required"
        case {"function": {"name": name}} | {"name": name} | {"type": name}:
            return read_tool_choice(name, tools)
    names = [tool.get("function", tool).get("name", tool.get("type")) for tool in tools]
    if isinstance(given, str) and given in ("auto", "none", *names):
        return given
    raise ConfigError(
        f"tool_choice must be 'auto', 'any', 'none' or one of the tools {names}, not {given!r:.80}."
    )


class _ToolCallsOnly(AnswerType[None]):
    """Reads no plain reply and adds no instruction, for requests that require a tool call."""

    def __init__(self) -> None:
        super().__init__(instruction=None)

    def read(self, text: str) -> None:
        return None


class AnyReply(AnswerType[str]):
    """Counts all plain replies as one candidate, for a vote on whether and how to call a tool.

    It adds nothing to the prompt and needs no judge. Declining is still a candidate of its own.
    """

    def __init__(self) -> None:
        super().__init__(instruction=None)

    def read(self, text: str) -> str | None:
        return None if is_declining(text) else visible(text) or None

    def key(self, answer: str) -> Hashable:
        return "reply"
