"""What a judge of claims is given, and what it finds."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from votive.claims.parts import Part
from votive.claims.passages import Passage
from votive.message import Message
from votive.parsing.citations import numbered
from votive.result import ClaimVerdict, TurnKind

PASS_MARK = 0.5
"""A claim passes with a score of at least this."""


class Turn(NamedTuple):
    """A message of the prompt. One that is no evidence only helps to understand the reply."""

    role: str
    text: str
    is_evidence: bool


@dataclass(frozen=True)
class Case:
    """The parts of one reply, and the evidence for them."""

    parts: Sequence[Part]
    context: Sequence[str] = ()
    turns: Sequence[Turn] = ()
    samples: Sequence[str] = ()
    """The other samples' texts. A sample that gave no answer is an empty string."""
    question: str = ""
    closed: bool = True
    """The reply must keep to the evidence. Otherwise it may draw on general knowledge."""

    @cached_property
    def passages(self) -> list[Passage]:
        return [Passage(text) for text in self.context]

    @cached_property
    def numbers(self) -> dict[int, int]:
        """Map each number that the reply may cite to the index of its passage."""
        return numbered(self.context)


@dataclass(frozen=True)
class Finding:
    """A judge's view of one part. A `verdict` of None says that the part states nothing."""

    verdict: ClaimVerdict | None
    confidence: float = 0.0
    support: float | None = None
    agreement: float | None = None
    sources: tuple[int, ...] = ()
    fault: str = ""
    """The words that are at fault, if the judge named any."""


@dataclass(frozen=True)
class Findings:
    by_part: Sequence[Finding]
    failure: str = ""
    """Why some parts are unchecked, as a sentence."""
    kind: TurnKind | None = None
    """The `Result.kind` of the reply, if the judge told it."""

    @classmethod
    def unchecked(cls, case: Case, failure: str) -> Findings:
        return cls([Finding("unchecked")] * len(case.parts), failure)


def turns_of(messages: Sequence[Message], *, is_evidence: bool) -> Iterator[Turn]:
    """List a prompt for a judge. What the model itself said earlier is never evidence."""
    for message in messages:
        calls = [f"{call.name}({json.dumps(call.arguments)})" for call in message.tool_calls]
        if text := "\n".join([message.content, *calls]).strip():
            yield Turn(message.role, text, is_evidence and message.role != "assistant")


def by_samples(agreement: float, count: int) -> float:
    """Apply Laplace's rule: few samples give no certainty, however well they agree."""
    return min(agreement, (agreement * count + 1) / (count + 2))
