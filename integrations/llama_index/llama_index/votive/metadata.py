"""A vote as a response's metadata."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from llama_index.core.schema import NodeWithScore

from votive import Result

_HEADLINE = ("answer", "confidence", "calibrated", "abstained", "abstain_reason")


class VoteMetadata(dict[str, Any]):
    """Its items are plain JSON, as servers and tracers expect of metadata.

    The Result itself can be looked up as "result", but is not among the items.
    """

    _result: Result[Any] | None = None

    @classmethod
    def of(cls, result: Result[Any], sources: Sequence[NodeWithScore]) -> VoteMetadata:
        vote = json.loads(result.model_dump_json(exclude={"samples", "text"}))
        metadata = cls({source.node_id: source.metadata for source in sources})
        metadata.update({name: vote[name] for name in _HEADLINE})
        metadata.update(warnings=[warning.code for warning in result.warnings], vote=vote)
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
