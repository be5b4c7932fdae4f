"""From what a question has gathered to its Tally and its Result."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from votive.engine import warnings
from votive.engine.config import Settings
from votive.engine.model_state import Line
from votive.engine.vote_counter import BallotBox
from votive.question import Question
from votive.result import AbstainReason, Candidate, Evidence, ModelReport, Result, Round, Tally
from votive.sample import Caveat, Usage
from votive.strategies.base import Verdict
from votive.strategies.entropy import entropy
from votive.strategies.votes import Votes


@dataclass(frozen=True)
class _Standing:
    """The state of the vote. Everything is empty or zero while no sample is readable."""

    candidates: dict[int, Candidate[Any]]
    """By class, the winner first."""
    evidence: Evidence
    confidence: float = 0.0
    winner: int | None = None
    """The index of the sample that speaks for the winning class."""


@dataclass
class Count:
    settings: Settings
    question: Question
    box: BallotBox
    lines: dict[tuple[int, bool], Line] = field(default_factory=dict)
    """By the model's index, and whether the line is for option probabilities."""
    judge_lines: list[Line] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    notes: list[Caveat] = field(default_factory=list)

    def usage(self) -> Usage:
        return sum((line.usage for line in (*self.lines.values(), *self.judge_lines)), Usage())

    def tally(self, votes: Votes) -> Tally[Any]:
        standing = self._standing(votes)
        return Tally(
            candidates=tuple(standing.candidates.values()),
            rounds=tuple(self.rounds),
            confidence=standing.confidence,
            usage=self.usage(),
        )

    def without_sources(self) -> Result[Any]:
        return Result(
            id=self.question.id,
            answer=None,
            confidence=0,
            abstained=True,
            abstain_reason="no_sources",
            strategy=self.settings.description,
            stop_reason="no_sources",
        )

    def result(self, votes: Votes, stop_reason: str, limit: str | None) -> Result[Any]:
        settings, box = self.settings, self.box
        standing = self._standing(votes)
        places = {choice: place for place, choice in enumerate(standing.candidates)}
        samples = tuple(
            sample.model_copy(
                update={
                    "answer": answer,
                    "model": votes.models[ballot.model],
                    "round": ballot.round,
                    "candidate": None if ballot.choice is None else places[ballot.choice],
                }
            )
            for sample, answer, ballot in zip(box.samples, box.answers, box.ballots, strict=True)
        )
        winner = None if standing.winner is None else samples[standing.winner]
        reason = self._reason_to_abstain(standing)
        reports = tuple(self._report(votes, model) for model in range(len(votes.models)))
        fields = {}
        if winner is not None and winner.answer is not None and not winner.tool_calls:
            fields = (self.question.answer or settings.answer).field_agreement(
                winner.answer, [None if s.tool_calls else s.answer for s in samples]
            )
        return Result(
            id=self.question.id,
            answer=None if reason or winner is None else winner.answer,
            text=winner.text if winner else "",
            confidence=standing.confidence,
            calibrated=settings.calibration is not None,
            abstained=reason is not None,
            abstain_reason=reason,
            model=winner.model if winner else None,
            strategy=settings.description,
            stop_reason=stop_reason,
            candidates=tuple(standing.candidates.values()),
            evidence=standing.evidence,
            field_agreement=fields,
            rounds=tuple(self.rounds),
            models=reports,
            usage=self.usage(),
            cost=settings.strategy.cost(votes.models, [report.usage for report in reports]),
            warnings=tuple(dict.fromkeys(self._warnings(votes, standing, limit))),
            samples=samples,
        )

    def _standing(self, votes: Votes) -> _Standing:
        counts = votes.counts
        if not counts:
            return _Standing({}, Evidence(samples=len(votes.ballots)))
        verdict = self.settings.strategy.verdict(votes)
        winner = _spokesman(votes, verdict)
        others = [choice for choice, _ in counts.most_common() if choice != verdict.choice]
        candidates = {c: self.box.candidate(c, counts[c]) for c in (verdict.choice, *others)}
        # Equal answers may be worded differently, and the Result's text must match its answer.
        candidates[verdict.choice] = candidates[verdict.choice].model_copy(
            update={"answer": self.box.answers[winner]}
        )
        first, rival, samples = verdict.evidence or (
            counts[verdict.choice],
            counts[others[0]] if others else 0,
            len(votes.ballots),
        )
        evidence = Evidence(votes=first, runner_up=rival, samples=samples)
        return _Standing(
            candidates, evidence, self.settings.confidence(first, rival, samples), winner
        )

    def _reason_to_abstain(self, standing: _Standing) -> AbstainReason | None:
        if not standing.candidates:
            return "unreadable"
        if next(iter(standing.candidates.values())).not_in_context:
            return "not_in_context"
        if standing.confidence < (self.settings.min_confidence or 0):
            return "low_confidence"
        return None

    def _report(self, votes: Votes, model: int) -> ModelReport:
        ballots = votes.of(model)
        lines = [line for (index, _), line in self.lines.items() if index == model]
        lines += [line for line in self.judge_lines if line.backend is lines[0].backend]
        return ModelReport(
            name=votes.models[model],
            samples=len(ballots),
            lost=votes.ordered(model) - sum(not ballot.probabilities for ballot in ballots),
            entropy=entropy(votes, model) if ballots or votes.ordered(model) else None,
            usage=sum((line.usage for line in lines), Usage()),
        )

    def _warnings(self, votes: Votes, standing: _Standing, limit: str | None) -> Iterator[Caveat]:
        box, settings = self.box, self.settings
        yield from warnings.of_limit(limit)
        for (model, scored), line in self.lines.items():
            if scored:
                yield from line.warnings
                continue
            samples = [
                sample
                for sample, ballot in zip(box.samples, box.ballots, strict=True)
                if ballot.model == model and not ballot.probabilities
            ]
            yield from warnings.of_line(line, line.position - len(samples))
            yield from warnings.of_sampling(line.name, samples, json=bool(line.request.schema))
        yield from self.notes
        yield from warnings.of_reading(box.samples, box.ballots)
        yield from box.warnings()
        yield from warnings.of_tie(standing.evidence)
        if settings.calibration is not None:
            yield from settings.calibration.mismatches(votes.models, settings.description)


def _spokesman(votes: Votes, verdict: Verdict) -> int:
    """The index of the first sample that gave the winning answer, from the credited model."""
    voters = [i for i, ballot in enumerate(votes.ballots) if ballot.choice == verdict.choice]
    return next((i for i in voters if votes.ballots[i].model == verdict.model), voters[0])
