"""What an answer type is: a way to ask for an answer, to read one, and to group equal ones."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Generic

from votive.answers.grouping import Grouping
from votive.sample import Sample, T

if TYPE_CHECKING:
    from votive.backends.base import Backend

NOT_IN_CONTEXT = "NOT_IN_CONTEXT"


class AnswerType(ABC, Generic[T]):
    """Subclass it and write `read`.

    `instruction` replaces the text that is added to the prompt; None or "" drops it.
    """

    instruction: str | EllipsisType | None = ...
    judge_model: Backend[Any] | str | None = None
    """The model that answers this type's `Consult` steps; None is the Voter's first model."""

    def __init__(self, *, instruction: str | EllipsisType | None = ...) -> None:
        self.instruction = instruction

    def instruct(self, *, reasoning: bool, grounded: bool) -> str:
        """The text to add to the prompt. `grounded` says that the prompt holds passages."""
        if self.instruction is not ...:
            return self.instruction or ""
        text = "End with 'Answer:' and a few words." if reasoning else "Give the answer alone."
        if grounded:
            text += f" If the context does not say, answer {NOT_IN_CONTEXT}."
        return text

    @abstractmethod
    def read(self, text: str) -> T | None:
        """The answer that a reply gives, or None if it gives no clear one."""

    def read_sample(self, sample: Sample[Any]) -> T | None:
        """`read`, given also how the reply ended."""
        return None if sample.cut_off or sample.refused else self.read(sample.text)

    def declines(self, sample: Sample[Any]) -> bool:
        """Whether the reply's final answer is the marker for "the context does not say"."""
        return NOT_IN_CONTEXT in sample.text

    def key(self, answer: T) -> Hashable:
        """Answers with equal keys are one candidate."""
        return answer

    def grouping(self, question: str) -> Grouping[T]:
        """A fresh grouping for one question."""
        return Grouping(self.key)

    @property
    def option_count(self) -> int | None:
        """How many answers are possible; None for open answers."""
        return None

    @property
    def labels(self) -> Mapping[str, T]:
        """The options by their labels in the instruction, if a model can score those."""
        return {}

    @property
    def schema(self) -> Mapping[str, Any] | None:
        """A JSON Schema of the reply, for providers that can enforce one."""
        return None

    def field_agreement(self, winner: T, answers: Sequence[T | None]) -> dict[str, float]:
        """For answers with fields: how far all the samples agree with each of the winner's."""
        return {}
