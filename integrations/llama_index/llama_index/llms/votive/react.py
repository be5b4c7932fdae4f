"""Vote on a ReActAgent's steps as on tool calls.

That agent describes its tools in the prompt, and parses "Action:" and "Answer:" lines. As prose, a
step's wording would split the vote and its answer line would be cut. So each reply is parsed with
the agent's own parser first, and an action becomes a tool call.
"""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from llama_index.core.agent.react.output_parser import ReActOutputParser
from llama_index.core.agent.react.types import ActionReasoningStep, ResponseReasoningStep

from votive import AnswerType, Backend, Batch, Draw, Message, Request, Result, Sample, ToolCall
from votive.adapters import ChatCall, ShownReply

_TOOL = re.compile(r"^> Tool Name: (.+)\n(?s:.*?)^Tool Args: (\{.*\})$", re.MULTILINE)
_OWN_ATTRIBUTES = frozenset({"model", "supports", "open", "draw", "adraw", "close"})

Opened = tuple[Request, Any]


def react_tools(messages: Sequence[Message]) -> list[dict[str, Any]] | None:
    """Return the tools that a ReAct prompt describes, or None for any other prompt."""
    header = messages[0].content if messages and messages[0].role == "system" else ""
    if not all(label in header for label in ("Thought:", "Action Input:", "Answer:")):
        return None
    tools = []
    for name, schema in _TOOL.findall(header):
        try:
            function = {"name": name, "parameters": json.loads(schema)}
        except ValueError:
            function = {"name": name}
        tools.append({"type": "function", "function": function})
    return tools


class ReActCall(ChatCall):
    """A call whose reply is a step in the form that the agent parses."""

    def show(self, result: Result[Any]) -> ShownReply:
        reply = super().show(result)
        if reply.tool_calls and reply.sample is not None:
            return replace(reply, text=reply.sample.text, tool_calls=())
        answer = reply.text.removeprefix("Answer:").strip()
        return replace(reply, text=f"Thought: I can answer now.\nAnswer: {answer}")


def react_answer(answer: AnswerType[Any]) -> AnswerType[Any]:
    """Return `answer` without its instruction, which would compete with the agent's format."""
    silent = copy.copy(answer)
    silent.instruction = None
    return silent


class ReActBackend(Backend[Opened]):
    """Wraps a backend, and reports the actions in its replies as tool calls."""

    def __init__(self, model: Backend[Any]) -> None:
        self.model = model
        self.supports = model.supports | {"tools"}

    def __getattribute__(self, name: str) -> Any:
        # Backend has a default for every setting, so __getattr__ would never be called.
        if name in _OWN_ATTRIBUTES or name.startswith("__"):
            return super().__getattribute__(name)
        return getattr(self.model, name)

    def open(self, request: Request) -> Opened:
        return request, self.model.open(replace(request, tools=(), tool_choice=None))

    def draw(self, opened: Opened, draw: Draw) -> Batch:
        return _parsed(opened[0], self.model.draw(opened[1], draw))

    async def adraw(self, opened: Opened, draw: Draw) -> Batch:
        return _parsed(opened[0], await self.model.adraw(opened[1], draw))

    def close(self, opened: Opened) -> None:
        self.model.close(opened[1])


def _parsed(request: Request, batch: Batch) -> Batch:
    if request.purpose != "vote":
        return batch
    return replace(batch, samples=[s.model_copy(update=_step(s)) for s in batch.samples])


def _step(sample: Sample[Any]) -> dict[str, Any]:
    if sample.refused or not sample.text.strip():
        return {}
    try:
        step = ReActOutputParser().parse(sample.text)
    except ValueError:
        return {"text": ""}
    if isinstance(step, ActionReasoningStep):
        return {"tool_calls": (ToolCall(name=step.action, arguments=step.action_input),)}
    assert isinstance(step, ResponseReasoningStep)
    return {"text": f"Answer: {step.response}"}
