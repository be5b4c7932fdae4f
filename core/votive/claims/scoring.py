"""What a judge of claims is given and finds, and the Claims that the exact checks make of that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from votive.claims.details import Details, missing_names, missing_numbers
from votive.claims.passages import Passage, terms
from votive.claims.splitting import Statement
from votive.parsing.citations import numbered
from votive.result import Claim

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


# A score is multiplied by this for each missing detail, and for a wrong citation, so it fails.
_PENALTY = 0.4
# Lower, so that samples which lack a detail cannot add up to a pass with one that has it.
_SAMPLE_PENALTY = 0.2
# Samples of one model share its errors, so they count for less than the passages.
_WEIGHT_OF_SAMPLES = 0.3


def scored(case: Case, findings: Sequence[Finding | None]) -> list[Claim]:
    scorer = _Scorer(case)
    return [scorer.claim(*pair) for pair in zip(case.statements, findings, strict=True)]


class _Scorer:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._question = Details(case.question)
        self._passages = [Details(passage.text) for passage in case.passages]
        self._others = [Details(other.text) for other in case.others]

    def claim(self, statement: Statement, finding: Finding | None) -> Claim:
        if finding is None:
            fields: dict[str, Any] = {"note": self._unchecked_note(statement)}
        elif finding.support is None:
            fields = self._by_samples(statement, finding)
        else:
            fields = self._by_passages(statement, finding, finding.support)
        fields = {name: round(x, 6) if isinstance(x, float) else x for name, x in fields.items()}
        return Claim(text=statement.text, start=statement.start, end=statement.end, **fields)

    def _by_samples(self, statement: Statement, finding: Finding) -> dict[str, Any]:
        agreement = self._agreement(statement, finding) or 0.0
        # By Laplace's rule, few samples give no certainty however well they agree.
        count = len(finding.by_sample)
        confidence = min(agreement, (agreement * count + 1) / (count + 2))
        fields: dict[str, Any] = {"agreement": agreement, "confidence": confidence}
        if agreement >= PASS_MARK:
            return fields | {"verdict": "supported"}
        if finding.contradicted:
            return fields | {"verdict": "contradicted", "note": "The other samples say otherwise."}
        missing = self._missing(statement, self._others, self._others)
        note = f"No other sample has {_quoted(missing)}." if missing else ""
        return fields | {"verdict": "unsupported", "note": note or "Too few samples say this."}

    def _by_passages(
        self, statement: Statement, finding: Finding, support: float
    ) -> dict[str, Any]:
        named = [self._passages[at] for at in finding.sources] or self._passages
        missing = [] if finding.inferred else self._missing(statement, named, self._passages)
        support *= _PENALTY ** len(missing)
        agreement = self._agreement(statement, finding)
        confidence = support
        if agreement is not None:
            confidence += _WEIGHT_OF_SAMPLES * (agreement - support)
        fields: dict[str, Any] = {"support": support, "agreement": agreement}
        if support < PASS_MARK:
            # However many samples repeat it, a claim that fails stays under the pass mark.
            fields["confidence"] = min(confidence, (support + PASS_MARK) / 2)
            if finding.contradicted:
                return fields | {"verdict": "contradicted", "note": "The passages say otherwise."}
            note = f"The passages do not give {_quoted(missing)} for this." if missing else ""
            return fields | {"verdict": "unsupported", "note": note or "No passage says this."}
        wanted = terms(statement.meaning)
        fields["sources"] = finding.sources
        fields["quotes"] = tuple(self._case.passages[at].quote(wanted) for at in finding.sources)
        if note := self._wrong_citations(statement, finding.sources):
            return fields | {
                "verdict": "miscited",
                "confidence": confidence * _PENALTY,
                "note": note,
            }
        return fields | {"verdict": "supported", "confidence": confidence}

    def _agreement(self, statement: Statement, finding: Finding) -> float | None:
        scores = [
            score * (_SAMPLE_PENALTY if self._missing(statement, [other], [other]) else 1)
            for score, other in zip(finding.by_sample, self._others, strict=True)
        ]
        return fmean(scores) if scores else None

    def _missing(
        self, statement: Statement, numbers_in: Sequence[Details], names_in: Sequence[Details]
    ) -> list[str]:
        """List the details that the evidence lacks. The user's own, in the question, are known."""
        missing = missing_numbers(statement.meaning, [*numbers_in, self._question])
        missing += missing_names(statement.meaning, [*names_in, self._question])
        return list(dict.fromkeys(missing))

    def _wrong_citations(self, statement: Statement, sources: Sequence[int]) -> str:
        wrong = [
            f"[{number}]"
            for number, index in self._case.cited(statement).items()
            # A footnote mark that was copied from the passage cites nothing here.
            if index not in sources
            and not any(f"[{number}]" in self._case.passages[at].text for at in sources)
        ]
        return f"It cites {', '.join(wrong)}, but another passage supports it." if wrong else ""

    def _unchecked_note(self, statement: Statement) -> str:
        case = self._case
        if not case.has_passages and not case.samples:
            return "There are no passages or other samples to check it against."
        passages = self._passages
        missing = self._missing(statement, passages, passages) if case.has_passages else []
        lacking = f" No passage has {_quoted(missing)}." if missing else ""
        return f"The judge gave no verdict.{lacking}"


def _quoted(details: Sequence[str]) -> str:
    return ", ".join(f'"{detail}"' for detail in details)
