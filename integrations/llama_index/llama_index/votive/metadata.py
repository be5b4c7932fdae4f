"""Convert a Result to a response's metadata."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llama_index.core.schema import NodeWithScore

from votive import Result
from votive.adapters import vote_metadata


class VoteMetadata(dict[str, Any]):
    """A dict whose items are plain JSON, as servers and tracers expect of metadata.

    The Result itself can be looked up as "result", but is not among the items.
    """

    _result: Result[Any] | None = None

    @classmethod
    def of(cls, result: Result[Any], sources: Sequence[NodeWithScore]) -> VoteMetadata:
        metadata = cls({source.node_id: source.metadata for source in sources})
        metadata.update(vote_metadata(result))
        metadata._result = result
        return metadata

    def __missing__(self, key: str) -> Result[Any]:
        if key != "result" or self._result is None:
            raise KeyError(key)
        return self._result

    def get(self, key: str, default: Any = None, /) -> Any:
        try:
            return self[key]
        except KeyError:
            return default
