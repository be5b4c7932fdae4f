"""In shadow mode, hand a call straight to the LangChain model, and queue the vote on its reply."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGenerationChunk

from langchain_votive.backend import LangChainBackend, as_batch, joined
from langchain_votive.bound_model import BoundModel
from langchain_votive.messages import OPTIONS
from langchain_votive.replies import last_chunk
from votive import Batch, Voter
from votive.chat.call import ChatCall
from votive.chat.shadow import adds_to_a_call, background
from votive.voter import ARGUMENTS

_FOR_THE_VOTE = ("compare", "validators", "stream")
_NEED_VOTIVE = {*OPTIONS, *ARGUMENTS, "response_format"} - {"max_tokens", "seed", "timeout"}


def plain_model(voter: Voter, options: Mapping[str, Any]) -> Any:
    """Return the model with `options` bound, or None if votive has to build the request."""
    first = voter.models[0]
    rest = {name: value for name, value in options.items() if name not in _FOR_THE_VOTE}
    if not isinstance(first, LangChainBackend) or rest.keys() & _NEED_VOTIVE:
        return None
    choice = rest.pop("tool_choice", None)
    if choice == "none" or adds_to_a_call(voter):
        return None
    if choice not in (None, "auto"):
        rest["tool_choice"] = "any" if choice == "required" else choice
    model: Any = first._source
    if tools := rest.pop("tools", None):
        bound = BoundModel.of(model)
        return bound.model.bind_tools(tools, **{**bound.arguments, **rest}).with_config(
            bound.config
        )
    return model.bind(**rest) if rest else model


@dataclass
class PlainCall:
    model: Any
    messages: list[BaseMessage]
    stop: list[str] | None
    id: str | None
    """The id under which it is voted on, if it was picked for that."""
    vote: Callable[[], ChatCall]
    _parts: list[Any] = field(default_factory=list)

    def invoke(self) -> AIMessage:
        return self._whole(self.model.invoke(self.messages, stop=self.stop))

    async def ainvoke(self) -> AIMessage:
        return self._whole(await self.model.ainvoke(self.messages, stop=self.stop))

    def stream(self) -> Iterator[ChatGenerationChunk]:
        yield from map(self._chunk, self.model.stream(self.messages, stop=self.stop))
        self._queue()

    async def astream(self) -> AsyncIterator[ChatGenerationChunk]:
        async for chunk in self.model.astream(self.messages, stop=self.stop):
            yield self._chunk(chunk)
        self._queue()

    def _whole(self, reply: AIMessage) -> AIMessage:
        self._keep(reply)
        self._queue()
        return reply

    def _chunk(self, chunk: Any) -> ChatGenerationChunk:
        self._keep(chunk)
        if type(chunk) is AIMessage:  # from a model that cannot stream
            return last_chunk(chunk)
        return ChatGenerationChunk(message=chunk)

    def _keep(self, part: AIMessage) -> None:
        if self.id is not None:
            self._parts.append(part.model_copy())
            if len(self._parts) == 1:
                part.response_metadata = {**part.response_metadata, "vote": {"id": self.id}}

    def _queue(self) -> None:
        def prepared() -> tuple[ChatCall, Batch]:
            return self.vote(), as_batch(joined(self._parts), BoundModel.of(self.model).model)

        if self.id is not None and self._parts:
            background.add(self.id, prepared)
