"""What a judge of claims is given, and what it finds."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from votive.claims.parts import Part
from votive.claims.passages import Passage, terms
from votive.parsing.markup import LABEL
from votive.result import Claim, ClaimVerdict, TurnKind

PASS_MARK = 0.5
"""A claim passes with a score of at least this."""

_NOTES = {
    "unsupported": "The evidence does not say this",
    "contradicted": "The evidence says otherwise",
    "miscited": "A passage supports it, but not the one that it cites",
    "unchecked": "The judge gave no verdict",
}
_SAMPLE_NOTES = {
    "unsupported": "Neither the prompt nor the other samples bear this out",
    "contradicted": "The prompt or the other samples say otherwise",
}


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
        """Map each number that the reply may cite to the index of its passage.

        Passages that open with labels, such as "Source 3:", go by those. Others count from 1.
        """
        labels = {
            int(label[1] or label[2]): index
            for index, passage in enumerate(self.context)
            if (label := re.match(LABEL, passage))
        }
        if len(labels) == sum(bool(passage.strip()) for passage in self.context):
            return labels
        return {index + 1: index for index in range(len(self.context))}

    def claim(
        self,
        part: Part,
        verdict: ClaimVerdict,
        confidence: float = 0.0,
        support: float | None = None,
        agreement: float | None = None,
        sources: tuple[int, ...] = (),
        fault: str = "",
    ) -> Claim:
        """Give a part its verdict. `fault` is the words that are at fault, if any are known."""
        note = (_NOTES if self.closed else _NOTES | _SAMPLE_NOTES).get(verdict)
        named = f': "{fault:.200}"' if fault else ""
        return Claim(
            text=part.text,
            start=part.start,
            end=part.end,
            support=support,
            agreement=agreement,
            sources=sources,
            quotes=tuple(self.passages[at].quote(terms(part.text)) for at in sources),
            confidence=round(confidence, 6),
            verdict=verdict,
            note=f"{note}{named}." if note else "",
        )

    def unchecked(self, failure: str) -> Findings:
        return Findings([self.claim(part, "unchecked") for part in self.parts], failure)


class Findings(NamedTuple):
    claims: list[Claim]
    """One for each part that states something."""
    failure: str = ""
    """Why claims are unchecked, if any are, as a sentence."""
    kind: TurnKind | None = None
    """The `Result.kind` of the reply, if the judge told it."""


def by_samples(agreement: float, count: int) -> float:
    """Apply Laplace's rule: few samples give no certainty, however well they agree."""
    return min(agreement, (agreement * count + 1) / (count + 2))
