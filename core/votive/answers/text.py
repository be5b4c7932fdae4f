from __future__ import annotations

from votive.answers.base import AnswerType


class Text(AnswerType[str]):
    def read(self, text: str) -> str | None:
        return text.rpartition("Answer:")[2].strip() or None
