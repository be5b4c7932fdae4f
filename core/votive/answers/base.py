"""Define the base class of answer types, which ask for, read and group answers."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Generic

from votive.answers.built_in import is_built_in
from votive.answers.grouping import Grouping
from votive.answers.keys import hashable
from votive.errors import ConfigError
from votive.parsing.final_answer import final_answer
from votive.parsing.markup import closing_sentences
from votive.parsing.thinking import visible
from votive.question import AnswerForm
from votive.sample import Sample, T

if TYPE_CHECKING:
    from votive.backends.base import Backend

NOT_IN_CONTEXT = "NOT_IN_CONTEXT"
_DECLINE = r"(?i:not\\?[_ -]in\\?[_ -]context)"


class AnswerType(AnswerForm, ABC, Generic[T]):
    """Defines how to ask for an answer and read it. Subclass it and implement `read`.

    `instruction` replaces the text that is added to the prompt; None or "" drops it.
    """

    instruction: str | EllipsisType | None = ...
    judge_model: Backend[Any] | str | None = None
    """The model that answers this type's `Consult` steps; None is the Voter's first model."""

    wanted = "the answer in a few words"
    """The default instruction asks the model to give this after `Answer:`."""

    def __init__(self, *, instruction: str | EllipsisType | None = ...) -> None:
        if not isinstance(instruction, str | EllipsisType | None):
            raise ConfigError(
                f"instruction must be a string, or None to add nothing, not {instruction!r:.80}."
            )
        self.instruction = instruction

    def __repr__(self) -> str:
        arguments = self._arguments()
        if self.instruction is not ...:
            arguments.append(f"instruction={self.instruction!r}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _arguments(self) -> list[str]:
        """Return the arguments that the repr shows before `instruction`."""
        return []

    def instruct(self, *, reasoning: bool, grounded: bool) -> str:
        """Return the text to add to the prompt. `grounded` is True if the prompt has passages."""
        if self.instruction is not ...:
            return self.instruction or ""
        if reasoning:
            text = (
                "Reply in full, reasoning first if that helps. Then end with a line that starts "
                f'with "Answer:" and gives {self.wanted}.'
            )
        else:
            text = f"Reply with only {self.wanted}."
        if grounded:
            text += f" If the context does not say, the answer is {NOT_IN_CONTEXT}."
        return text

    @abstractmethod
    def read(self, text: str) -> T | None:
        """Return the answer that a reply gives, or None if it gives no clear one."""

    def read_sample(self, sample: Sample[Any]) -> T | None:
        """Read a sample's answer, taking into account how the reply ended.

        A refusal is unreadable. So is a reply that was cut off, unless it had marked an answer,
        visibly finished it, and not begun to think again.
        """
        return self.read(sample.text) if is_readable(sample) else None

    def declines(self, sample: Sample[Any]) -> bool:
        """Check if the reply's final answer is the marker for "the context does not say"."""
        if sample.refused or not re.search(_DECLINE, sample.text):
            return False
        opens = rf"[\W_]*+(?:\\?text\w*\{{)?{_DECLINE}(?![^\W_]| (?!because|since|as )[a-z])"
        if marked := final_answer(sample.text):
            return re.match(opens, marked.text) is not None
        reply = visible(sample.text)
        if re.match(opens, reply):
            return True
        # Within a sentence only the exact marker counts, and not as part of an echoed instruction.
        last = "".join(closing_sentences(reply)[-1:]).replace("\\_", "_")
        closes = re.search(rf"{NOT_IN_CONTEXT}[\W_]*+\Z", last) or re.match(opens, last)
        return bool(closes) and not sample.cut_off and not re.match(r"(?i)\W*+if\b", last)

    def variants(self) -> Sequence[AnswerType[T]]:
        """Return the forms of this type that samples take in turn, such as orders of options.

        Each form has its own instruction and reads its own replies. Most types have only one.
        """
        return (self,)

    def variant(self, index: int | None) -> AnswerType[T]:
        """Return the form that a sample with this `Sample.variant` was asked in."""
        return self if index is None else self.variants()[index]

    def key(self, answer: T) -> Hashable:
        """Return the key to vote on. Answers with equal keys count as one candidate."""
        return hashable(answer)

    def grouping(self, question: str) -> Grouping[T]:
        """Create the Grouping that sorts one question's answers into classes."""
        return Grouping(self.key)

    @property
    def option_count(self) -> int | None:
        """Return the number of possible answers, or None if answers are open-ended."""
        return None

    @property
    def labels(self) -> Mapping[str, T]:
        """Map each label in the instruction to its option, if a model can score the labels."""
        return {}

    @property
    def schema(self) -> Mapping[str, Any] | None:
        """Return a JSON Schema of the reply, for providers that can enforce one."""
        return None

    def schema_for(self, *, grounded: bool) -> Mapping[str, Any] | None:
        """Return the schema to enforce. If `grounded`, it must allow a "not in context" reply."""
        return self.schema

    def reply_schema(self, *, reasoning: bool, grounded: bool) -> Mapping[str, Any] | None:
        """Return the schema to send. Override this if it depends on whether reasoning is wanted."""
        return self.schema_for(grounded=grounded)

    def allowed_replies(self, *, grounded: bool) -> tuple[str | Mapping[str, Any], ...]:
        """Return the texts and JSON Schemas that a reply without reasoning may be limited to."""
        if (schema := self.schema_for(grounded=grounded)) is None:
            return ()
        return (schema, NOT_IN_CONTEXT) if grounded else (schema,)

    def field_agreement(self, winner: T, answers: Sequence[T | None]) -> dict[str, float]:
        """Score how far the samples agree with each field of the winner, if it has fields."""
        return {}

    def gold_texts(self, golds: Sequence[str]) -> Sequence[str]:
        """Rewrite a question's gold answers, if data files spell them unlike replies."""
        return golds

    def for_recording(self) -> dict[str, Any]:
        """Describe this answer type as JSON, so that a recording can rebuild it.

        A user's subclass is stored by name and marked "own". Its repr is never stored, because
        the repr of a user's object may hold an API key.
        """
        spec: dict[str, Any] = {"type": type(self).__name__}
        if not is_built_in(type(self)):
            return spec | {"own": True}
        spec |= self._recorded_settings()
        if isinstance(self.instruction, str | None):
            spec["instruction"] = self.instruction
        return spec

    def _recorded_settings(self) -> dict[str, Any]:
        """Return the settings that `for_recording` stores, apart from `instruction`.

        Resuming compares descriptions, so leave a new setting out while it has its default value.
        """
        return {}

    @classmethod
    def from_recording(cls, spec: Mapping[str, Any]) -> AnswerType[Any] | None:
        """Rebuild the type that `for_recording` described. Return None if it needs user code."""
        return cls(instruction=spec.get("instruction", ...))

    def as_code(self, *, judge: str | None = None) -> str:
        """Return a Python expression that creates this type, with `...` for what only the user has.

        `judge` is the expression for the judge model that a recording was made with, if any.
        """
        return repr(self) if is_built_in(type(self)) else f"{type(self).__name__}(...)"

    def code_imports(self) -> str:
        """Return the import lines that `as_code` needs, apart from votive's own names."""
        return ""


def is_readable(sample: Sample[Any]) -> bool:
    """Check that a sample was not refused, nor cut off before it had settled on an answer."""
    if sample.refused or not sample.cut_off:
        return not sample.refused
    # The ellipsis keeps a final newline, which ends the answer, from being stripped.
    reply = visible(sample.text + "…")
    marked = final_answer(reply)
    if marked is None or not marked.complete:
        return False
    rest = marked.text + reply[marked.end :]
    return not re.search(r"\b(?:Wait|But wait|Hmm+|Actually|Alternatively|However)\b", rest)
