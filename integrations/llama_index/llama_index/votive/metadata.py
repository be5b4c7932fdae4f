"""Convert a Result to a response's metadata, and collect it where LlamaIndex would drop it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from llama_index.core.schema import MetadataMode, NodeWithScore
from llama_index.votive.sub_answers import one_line

from votive import Claim, Result
from votive.chat.replies import ShownReply


class VoteMetadata(dict[str, Any]):
    """A dict whose items are plain JSON, as servers and tracers expect of metadata.

    The Result itself can be looked up as "result", but is not among the items.
    """

    _result: Result[Any] | None = None

    def fill(self, reply: ShownReply, sources: Sequence[NodeWithScore]) -> None:
        """Add the vote. `sources` has the node of each passage, if those are known."""
        self._result = reply.result
        self.update(reply.metadata)
        if claims := reply.result.claims:
            self["claims"] = [
                _described(claim, [sources[index] for index in claim.sources] if sources else [])
                for claim in claims
            ]

    def claims_in(self, nodes: Sequence[NodeWithScore]) -> list[dict[str, Any]]:
        """Return "claims", with the `node_ids` of those `nodes` that hold each claim's quotes."""
        texts = [one_line(source.node.get_content(MetadataMode.LLM)) for source in nodes]
        described = []
        for claim in self["result"].claims:
            places = {place for quote in claim.quotes for place in _holding(quote, texts)}
            described.append(_described(claim, [nodes[place] for place in sorted(places)]))
        return described

    def __missing__(self, key: str) -> Result[Any]:
        if key != "result" or self._result is None:
            raise KeyError(key)
        return self._result

    def get(self, key: str, default: Any = None, /) -> Any:
        try:
            return self[key]
        except KeyError:
            return default


collectors: ContextVar[tuple[list[VoteMetadata], ...]] = ContextVar("collectors", default=())


@contextmanager
def collect_votes() -> Iterator[list[VoteMetadata]]:
    """Collect the metadata of each vote that a LlamaIndex component starts in this block.

    Use it around a chat engine or any other caller that keeps only the text. Votes are listed in
    the order in which they end, so the reply's is last. Read a stream inside the block. Other
    threads and tasks have their own lists.
    """
    votes: list[VoteMetadata] = []
    token = collectors.set((*collectors.get(), votes))
    try:
        yield votes
    finally:
        collectors.reset(token)


def _described(claim: Claim, nodes: Sequence[NodeWithScore]) -> dict[str, Any]:
    return {**claim.model_dump(mode="json"), "node_ids": [source.node_id for source in nodes]}


def _holding(quote: str, texts: Sequence[str]) -> list[int]:
    """Find the texts that hold a quote. One that spans nodes is looked up line by line."""
    for parts in ([quote], quote.splitlines()):
        holders = [
            [place for place, text in enumerate(texts) if part in text]
            for part in filter(None, map(one_line, parts))
        ]
        # A line that many nodes share, such as a file's name, does not tell which one is meant.
        if fewest := min(filter(None, map(len, holders)), default=0):
            return [place for places in holders if len(places) == fewest for place in places]
    return []
