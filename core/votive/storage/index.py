"""Index a recording's lines, so that a resumed job loads one question at a time."""

from __future__ import annotations

from array import array
from collections.abc import Mapping
from typing import Any

from votive.storage import file_format
from votive.storage.contents import FilePath

Span = tuple[int, int]
"""A line's offset and length, in bytes."""


class Index:
    """Takes lines as a `file_format.Reader` does, but keeps only where each one is."""

    def __init__(self, header: Any, path: FilePath) -> None:
        self.reader = file_format.Reader(header, path)
        self.has_samples = False
        self.judge_replies: dict[str, Span] = {}
        self._questions: dict[str, array[int]] = {}

    def read(self, line: Mapping[str, Any], span: Span) -> None:
        match line["type"]:
            case "question" | "samples" | "restated":
                self.has_samples |= line["type"] == "samples"
                self._questions.setdefault(line["id"], array("q")).extend(span)
            case "judge":
                self.judge_replies.setdefault(line["digest"], span)
            case _:
                self.reader.read(line)

    def has_begun(self, id: str) -> bool:
        """Tell if a question has more lines than the one that states it."""
        return len(self._questions.get(id, ())) > 2

    def pop(self, id: str) -> list[Span]:
        """Return where a question's lines are, and forget them."""
        numbers = self._questions.pop(id, array("q"))
        return list(zip(numbers[::2], numbers[1::2], strict=True))
