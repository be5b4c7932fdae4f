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

from votive import Backend, Batch, Draw, Message, Request, Result, Sample, ToolCall
from votive.answers.semantic.answer import WholeReply
from votive.chat.call import ChatCall
from votive.chat.replies import ShownReply
from votive.engine.traffic import WrapperBackend
from votive.voter import adjusted, config_of

_TOOL = re.compile(r"^> Tool Name: (.+)\n(?s:.*?)^Tool Args: (\{.*\})$", re.MULTILINE)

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


def react_call(call: ChatCall, tools: list[dict[str, Any]]) -> ChatCall:
    """Turn a call with a ReAct prompt into a vote on the step."""
    # The answer type's instruction would compete with the agent's format.
    answer = copy.copy(call.question.answer or call.voter.answer)
    answer.instruction = None
    claims = config_of(call.voter).claims
    is_prose = isinstance(answer, WholeReply) or (
        claims is not None and isinstance(answer, type(claims.default_answer()))
    )
    models = [_ReActBackend(model, "" if is_prose else "Answer: ") for model in call.voter.models]
    question = replace(call.question, answer=answer, tools=tools)
    # A step may be an action, which must win a vote before it runs.
    policy = replace(call.policy, stream_first=False)
    return ReActCall(adjusted(call.voter, models=models), question, policy)


class ReActCall(ChatCall):
    """A call whose reply is a step in the form that the agent parses."""

    def show(self, result: Result[Any]) -> ShownReply:
        reply = super().show(result)
        if reply.tool_calls and reply.sample is not None:
            return replace(reply, text=reply.sample.text, tool_calls=())
        answer = reply.text.removeprefix("Answer:").strip()
        return replace(reply, text=f"Thought: I can answer now.\nAnswer: {answer}")

    def as_sample(self, reply: Sample[Any]) -> Sample[Any]:
        backend = self.voter.models[0]
        assert isinstance(backend, _ReActBackend)
        return reply.model_copy(update=backend._step(reply))


class _ReActBackend(WrapperBackend[Opened]):
    """Reports an action as a tool call, and a final answer as `label` and its text."""

    def __init__(self, inner: Backend[Any], label: str) -> None:
        super().__init__(inner)
        self.supports = inner.supports | {"tools"}
        self.max_n, self.concurrency = inner.max_n, inner.concurrency
        self._label = label

    def open(self, request: Request) -> Opened:
        return request, self.inner.open(replace(request, tools=(), tool_choice=None))

    def is_stored(self, opened: Opened, temperature: float, position: int) -> bool:
        return False

    def max_n_for(self, opened: Opened) -> int | None:
        return self.inner.max_n_for(opened[1])

    def draw(self, opened: Opened, draw: Draw) -> Batch:
        return self._parsed(opened[0], self.inner.draw(opened[1], draw))

    async def adraw(self, opened: Opened, draw: Draw) -> Batch:
        return self._parsed(opened[0], await self.inner.adraw(opened[1], draw))

    def close(self, opened: Opened) -> None:
        self.inner.close(opened[1])

    def _parsed(self, request: Request, batch: Batch) -> Batch:
        if request.purpose != "vote":
            return batch
        return replace(batch, samples=[s.model_copy(update=self._step(s)) for s in batch.samples])

    def _step(self, sample: Sample[Any]) -> dict[str, Any]:
        if sample.refused or not sample.text.strip():
            return {}
        try:
            step = ReActOutputParser().parse(sample.text)
        except ValueError:
            return {"text": ""}
        if isinstance(step, ActionReasoningStep):
            return {"tool_calls": (ToolCall(name=step.action, arguments=step.action_input),)}
        assert isinstance(step, ResponseReasoningStep)
        return {"text": self._label + step.response}
