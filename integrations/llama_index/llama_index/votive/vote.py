"""Run one vote for a LlamaIndex component: trace it, and put its outcome in metadata."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

from llama_index.core.callbacks import CallbackManager
from llama_index.core.schema import NodeWithScore
from llama_index.votive import backend, sub_answers, tracing
from llama_index.votive.metadata import VoteMetadata, collectors
from llama_index.votive.sub_answers import SubAnswer

from votive import Caveat, Result
from votive.chat.call import ChatCall
from votive.chat.replies import ShownReply
from votive.question import prior_of, with_prior


@dataclass
class Vote:
    """A vote that is ready to run, once. `metadata` is filled in when it ends.

    Create it in the caller's context, since a stream may be read later, in another thread.
    """

    call: ChatCall
    manager: CallbackManager
    sources: Sequence[NodeWithScore] = ()
    """The node of each of the question's passages, if they are known."""
    nodes: Sequence[NodeWithScore] = ()
    """All the nodes that were read, also by the earlier votes that this one builds on."""
    warnings: Sequence[Caveat] = ()
    builds_on: Sequence[SubAnswer | None] = ()
    on_end: Callable[[], object] | None = None
    metadata: VoteMetadata = field(init=False)

    def __post_init__(self) -> None:
        if self.warnings or self.builds_on:
            warnings = (*prior_of(self.call.question).warnings, *self.warnings)
            question = with_prior(self.call.question, warnings=warnings)
            question = sub_answers.building_on(question, self.builds_on)
            self.call = replace(self.call, question=question)
        self.metadata = VoteMetadata({node.node_id: node.metadata for node in self.nodes})
        self._query = sub_answers.current_query()
        self._collectors = collectors.get()

    def ask(self) -> ShownReply:
        with self._traced() as end:
            end((reply := self.call.ask()).result)
        return self._finish(reply)

    async def aask(self) -> ShownReply:
        with self._traced() as end:
            end((reply := await self.call.aask()).result)
        return self._finish(reply)

    def stream_first(self) -> Iterator[str | ShownReply]:
        """Yield one sample's text as it comes, and then the reply with the verdict on it."""
        with self._traced() as end:
            for piece in self.call.stream_first(backend.source(self.call.voter.models[0])):
                if isinstance(piece, str):
                    yield piece
                else:
                    end((reply := piece).result)
        yield self._finish(reply)

    async def astream_first(self) -> AsyncIterator[str | ShownReply]:
        with self._traced() as end:
            async for piece in self.call.astream_first(backend.asource(self.call.voter.models[0])):
                if isinstance(piece, str):
                    yield piece
                else:
                    end((reply := piece).result)
        yield self._finish(reply)

    def _traced(self) -> AbstractContextManager[Callable[[Result[Any]], None]]:
        return tracing.llm_events(self.manager, self.call.voter, self.call.question)

    def _finish(self, reply: ShownReply) -> ShownReply:
        self.metadata.fill(reply, self.sources)
        if not prior_of(self.call.question).is_plain:
            sub_answers.remember(self._query, reply)
        for votes in self._collectors:
            votes.append(self.metadata)
        if self.on_end is not None:
            self.on_end()
        return reply
