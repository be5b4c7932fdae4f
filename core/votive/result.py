"""What a vote gives: a Tally after each round, and a Result at the end."""

from __future__ import annotations

import json
from enum import Enum
from typing import Generic, Literal

from pydantic import BaseModel, Field, field_validator

from votive.parsing.final_answer import without_answer_line
from votive.sample import Answer, Caveat, Frozen, Sample, T, Usage

FORMAT_VERSION = 1

AbstainReason = Literal["unreadable", "low_confidence", "not_in_context", "no_sources"]


class Candidate(Frozen, Generic[T]):
    """A class of equal answers.

    The class "the context does not say" has `not_in_context` set and no `answer`. For a class of
    tool calls, `answer` is a list of `{"name": ..., "arguments": ...}`.
    """

    answer: Answer[T]
    votes: int
    not_in_context: bool = False

    def __str__(self) -> str:
        return "(not in the context)" if self.not_in_context else _as_text(self.answer)


class Round(Frozen):
    """One round: the samples that it gave, the temperature asked for, and the margin after it."""

    samples: int
    temperature: float
    margin: float


class ModelReport(Frozen):
    """One model's part. `lost` samples were asked for and never came."""

    name: str
    samples: int
    lost: int = 0
    entropy: float | None = None
    """From 0 (sure) to 1; None for a model that was not asked."""
    usage: Usage = Field(default_factory=Usage)


class Evidence(Frozen):
    """The counts from which the confidence follows."""

    votes: float = 0
    runner_up: float = 0
    """The most votes for any other answer."""
    samples: float = 0


class Tally(Frozen, Generic[T]):
    """The vote so far, with the leading candidate first."""

    candidates: tuple[Candidate[T], ...]
    rounds: tuple[Round, ...]
    confidence: float
    usage: Usage

    @property
    def drawn(self) -> int:
        """The number of samples so far, unreadable ones included."""
        return sum(entry.samples for entry in self.rounds)


class Result(Frozen, Generic[T]):
    """An answer, how far to trust it, and everything that led to it.

    `model_dump_json()` saves it and `Result.model_validate_json()` reads it back. Read it as
    `Result[YourType]` to get an Enum or a pydantic answer back as such.
    """

    format_version: int = FORMAT_VERSION
    id: str | None = None
    answer: Answer[T]
    """The winning value; None when abstaining."""
    text: str = ""
    """The whole reply of a sample that gave the leading answer."""
    confidence: float = Field(ge=0, le=1)
    """An estimate of P(correct) only if `calibrated`; otherwise a measure of agreement."""
    calibrated: bool = False
    abstained: bool = False
    abstain_reason: AbstainReason | None = None
    model: str | None = None
    strategy: str = ""
    stop_reason: str = ""
    candidates: tuple[Candidate[T], ...] = ()
    """The winner first, then by votes. They are kept when abstaining."""
    evidence: Evidence = Field(default_factory=Evidence)
    field_agreement: dict[str, float] = Field(default_factory=dict)
    rounds: tuple[Round, ...] = ()
    models: tuple[ModelReport, ...] = ()
    usage: Usage = Field(default_factory=Usage)
    """All that was spent, a judge's requests included."""
    cost: float | None = None
    warnings: tuple[Caveat, ...] = ()
    samples: tuple[Sample[T], ...] = ()

    @field_validator("format_version")
    @classmethod
    def _is_known(cls, version: int) -> int:
        if version > FORMAT_VERSION:
            raise ValueError(f"this Result has format {version}; upgrade votive to read it")
        return version

    @property
    def winner(self) -> Sample[T] | None:
        """Return the sample that `text` comes from."""
        return next((s for s in self.samples if s.candidate == 0 and s.model == self.model), None)

    @property
    def prose(self) -> str:
        """Return the winning reply without its `Answer:` line, or else the answer."""
        return "" if self.abstained else without_answer_line(self.text) or str(self)

    def __str__(self) -> str:
        return _as_text(self.answer)

    def __repr__(self) -> str:
        outcome = f"abstained={self.abstain_reason!r}" if self.abstained else f"{self.answer!r}"
        codes = f", warnings={[w.code for w in self.warnings]}" if self.warnings else ""
        return (
            f"Result({outcome}, confidence={self.confidence:.2f}, "
            f"votes={[c.votes for c in self.candidates]}, samples={len(self.samples)}{codes})"
        )


def _as_text(answer: object) -> str:
    match answer:
        case None:
            return ""
        case Enum():
            return answer.value if isinstance(answer.value, str) else answer.name
        case BaseModel():
            return answer.model_dump_json()
        case dict() | list():
            return json.dumps(answer, ensure_ascii=False, default=str)
    return str(answer)
