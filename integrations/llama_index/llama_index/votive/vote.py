"""Run one vote for a LlamaIndex component: trace it, and put its outcome in metadata."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager

from llama_index.core.callbacks import CallbackManager
from llama_index.core.schema import NodeWithScore
from llama_index.votive import sub_answers, tracing
from llama_index.votive.metadata import VoteMetadata, collectors

from votive.chat.call import ChatCall
from votive.chat.replies import ShownReply
from votive.question import prior_of


class Vote:
    """A vote that is ready to run, once. `metadata` is filled in when it ends.

    `sources` has the node of each of the question's passages, if those are known. Create it in the
    caller's context, since a stream may be read later, in another thread.
    """

    def __init__(
        self, call: ChatCall, manager: CallbackManager, sources: Sequence[NodeWithScore] = ()
    ) -> None:
        self.call, self._manager, self._sources = call, manager, sources
        self.metadata = VoteMetadata()
        self.on_end: Callable[[], object] = lambda: None
        self._query, self._collectors = sub_answers.current_query(), collectors.get()

    def ask(self) -> ShownReply:
        with self._running() as end:
            return end(self.call.ask())

    async def aask(self) -> ShownReply:
        with self._running() as end:
            return end(await self.call.aask())

    def stream(self) -> Iterator[str | ShownReply]:
        with self._running() as end:
            for piece in self.call.stream():
                yield piece if isinstance(piece, str) else end(piece)

    async def astream(self) -> AsyncIterator[str | ShownReply]:
        with self._running() as end:
            async for piece in self.call.astream():
                yield piece if isinstance(piece, str) else end(piece)

    @contextmanager
    def _running(self) -> Iterator[Callable[[ShownReply], ShownReply]]:
        def end(reply: ShownReply) -> ShownReply:
            end_events(reply.result)
            self.metadata.fill(reply, self._sources)
            if not prior_of(self.call.question).is_plain:
                sub_answers.remember(self._query, reply)
            for votes in self._collectors:
                votes.append(self.metadata)
            self.on_end()
            return reply

        with tracing.llm_events(self._manager, self.call.voter, self.call.question) as end_events:
            yield end
