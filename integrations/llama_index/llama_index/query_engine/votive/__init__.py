"""A query engine that retrieves once and answers by vote."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

# This comes first because it names the extra if LlamaIndex is missing.
from llama_index.votive.backend import LlamaIndexBackend, Models

# isort: split
from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.response_synthesizers.votive import VotiveSynthesizer
from llama_index.votive.vote import checked_query

from votive import ConfigError

__all__ = ["LlamaIndexBackend", "VotiveQueryEngine"]


class VotiveQueryEngine(RetrieverQueryEngine):
    """Retrieves once, applies `node_postprocessors`, and has `voter` answer from the nodes.

    `voter` is a Voter, or one or more LLMs, backends or model strings. Further keywords are those
    of VotiveSynthesizer and of Voter. The response's `metadata` holds the `confidence`, the
    `answer` and the whole `result`; its `source_nodes` are the nodes that the models saw.
    """

    def __init__(
        self,
        retriever: BaseRetriever,
        voter: Models,
        *,
        node_postprocessors: Sequence[BaseNodePostprocessor] | None = None,
        **options: Any,
    ) -> None:
        if not callable(getattr(retriever, "retrieve", None)):
            raise ConfigError(
                f"VotiveQueryEngine needs a retriever first, not a {type(retriever).__name__}. "
                "Pass index.as_retriever()."
            )
        synthesizer = VotiveSynthesizer(voter, **options)
        self.voter = synthesizer.voter
        super().__init__(retriever, synthesizer, list(node_postprocessors or ()))

    def retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        # Retrieval pays for an embedding, so an empty query is refused before it.
        checked_query(query_bundle)
        return super().retrieve(query_bundle)

    async def aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        checked_query(query_bundle)
        return await super().aretrieve(query_bundle)
