"""Finding the final answer in a reply."""

from __future__ import annotations


def without_answer_line(text: str) -> str:
    """The reply as prose: no reasoning block, and no closing `Answer:` line."""
    head, marker, _ = text.rpartition("Answer:")
    return (head if marker else text).strip()
