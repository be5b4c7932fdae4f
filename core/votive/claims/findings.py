"""What a judge is given, and what it finds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from votive.claims.citations import numbered
from votive.claims.passages import Passage
from votive.claims.splitting import Statement

PASS_MARK = 0.5
"""A claim passes with a score of at least this."""


@dataclass(frozen=True)
class Case:
    """The claims of one reply, and the evidence for them."""

    statements: Sequence[Statement]
    context: Sequence[str]
    samples: Sequence[str]
    """The other samples' texts. A sample that gave no answer is an empty string."""
    question: str = ""

    @cached_property
    def passages(self) -> list[Passage]:
        return [Passage(text) for text in self.context]

    @cached_property
    def others(self) -> list[Passage]:
        return [Passage(text) for text in self.samples]

    @cached_property
    def has_passages(self) -> bool:
        return any(text.strip() for text in self.context)

    @cached_property
    def _numbered(self) -> dict[int, int]:
        return numbered(self.context)

    def cited(self, statement: Statement) -> dict[int, int | None]:
        """Map each number that a statement cites to its passage's index, or None if it has none."""
        return {number: self._numbered.get(number) for number in statement.cited}


@dataclass(frozen=True)
class Finding:
    """A judge's view of one claim, before the exact checks."""

    support: float | None = None
    sources: tuple[int, ...] = ()
    by_sample: tuple[float, ...] = ()
    """How far each other sample bears the claim out."""
    contradicted: bool = False
    """By the passages, or by the other samples where there are no passages."""
    inferred: bool = False
    """It follows by calculation or translation, so its numbers and names need not be there."""


@dataclass(frozen=True)
class Findings:
    by_claim: Sequence[Finding | None]
    """None for a claim that was not checked."""
    failure: str = ""
    """Why some claims were not checked, as a sentence."""
