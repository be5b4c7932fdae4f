"""Build a question's Tally and Result from its samples and votes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from votive.answers.reader import Reader
from votive.engine import warnings
from votive.engine.config import Config
from votive.engine.model_state import ModelState
from votive.question import Question
from votive.result import AbstainReason, Candidate, Evidence, ModelReport, Result, Round, Tally
from votive.sample import Caveat, Sample, Usage
from votive.strategies.base import Verdict, evidence_for
from votive.strategies.entropy import entropy
from votive.strategies.votes import Votes


@dataclass(frozen=True)
class _Outcome:
    """The state of the vote. Everything is empty or zero while no sample is readable."""

    candidates: dict[int, Candidate[Any]]
    """By class, the winner first."""
    evidence: Evidence
    confidence: float = 0.0
    winner: int | None = None
    """The index of the sample that is returned for the winning class."""


@dataclass
class ResultBuilder:
    config: Config
    question: Question
    reader: Reader
    judge_states: list[ModelState]
    states: dict[tuple[int, bool], ModelState] = field(default_factory=dict)
    """By the model's index, and whether the request is for option probabilities."""
    samples: list[Sample[Any]] = field(default_factory=list)
    answers: list[Any] = field(default_factory=list)
    """Like `samples`, one entry for each ballot of the vote."""
    rounds: list[Round] = field(default_factory=list)
    notes: list[Caveat] = field(default_factory=list)

    def usage(self) -> Usage:
        return sum((state.usage for state in (*self.states.values(), *self.judge_states)), Usage())

    def tally(self, votes: Votes) -> Tally[Any]:
        outcome = self._outcome(votes)
        return Tally(
            candidates=tuple(outcome.candidates.values()),
            rounds=tuple(self.rounds),
            confidence=outcome.confidence,
            usage=self.usage(),
        )

    def without_sources(self) -> Result[Any]:
        return Result(
            id=self.question.id,
            answer=None,
            confidence=0,
            abstained=True,
            abstain_reason="no_sources",
            strategy=self.config.description,
            stop_reason="no_sources",
        )

    def result(self, votes: Votes, stop_reason: str, limit: str | None) -> Result[Any]:
        config = self.config
        outcome = self._outcome(votes)
        places = {choice: place for place, choice in enumerate(outcome.candidates)}
        samples = tuple(
            sample.model_copy(
                update={
                    "answer": answer,
                    "model": votes.models[ballot.model],
                    "round": ballot.round,
                    "candidate": None if ballot.choice is None else places[ballot.choice],
                }
            )
            for sample, answer, ballot in zip(
                self.samples, self.answers, votes.ballots, strict=True
            )
        )
        winner = None if outcome.winner is None else samples[outcome.winner]
        reason = self._reason_to_abstain(outcome)
        reports = tuple(self._report(votes, model) for model in range(len(votes.models)))
        fields = {}
        if winner is not None and winner.answer is not None and not winner.tool_calls:
            fields = (self.question.answer or config.answer).field_agreement(
                winner.answer, [None if s.tool_calls else s.answer for s in samples]
            )
        return Result(
            id=self.question.id,
            answer=None if reason or winner is None else winner.answer,
            text=winner.text if winner else "",
            confidence=outcome.confidence,
            calibrated=config.calibration is not None,
            abstained=reason is not None,
            abstain_reason=reason,
            model=winner.model if winner else None,
            strategy=config.description,
            stop_reason=stop_reason,
            candidates=tuple(outcome.candidates.values()),
            evidence=outcome.evidence,
            field_agreement=fields,
            rounds=tuple(self.rounds),
            models=reports,
            usage=self.usage(),
            cost=config.strategy.cost(votes.models, [report.usage for report in reports]),
            warnings=tuple(dict.fromkeys(self._warnings(votes, outcome, limit))),
            samples=samples,
        )

    def _outcome(self, votes: Votes) -> _Outcome:
        counts = votes.counts
        if not counts:
            return _Outcome({}, Evidence(samples=len(votes.ballots)))
        verdict = self.config.strategy.verdict(votes)
        winner = _winning_sample(votes, verdict)
        others = [choice for choice, _ in counts.most_common() if choice != verdict.choice]
        candidates = {c: self.reader.candidate(c, counts[c]) for c in (verdict.choice, *others)}
        # Equal answers may be worded differently, and the Result's text must match its answer.
        candidates[verdict.choice] = candidates[verdict.choice].model_copy(
            update={"answer": self.answers[winner]}
        )
        evidence = evidence_for(verdict, votes)
        return _Outcome(candidates, evidence, self.config.confidence(evidence), winner)

    def _reason_to_abstain(self, outcome: _Outcome) -> AbstainReason | None:
        if not outcome.candidates:
            return "unreadable"
        if next(iter(outcome.candidates.values())).not_in_context:
            return "not_in_context"
        if outcome.confidence < (self.config.min_confidence or 0):
            return "low_confidence"
        return None

    def _report(self, votes: Votes, model: int) -> ModelReport:
        ballots = votes.of(model)
        states = [state for (index, _), state in self.states.items() if index == model]
        states += [state for state in self.judge_states if state.backend is states[0].backend]
        return ModelReport(
            name=votes.models[model],
            samples=len(ballots),
            lost=votes.ordered(model) - sum(not ballot.probabilities for ballot in ballots),
            entropy=entropy(votes, model) if ballots or votes.ordered(model) else None,
            usage=sum((state.usage for state in states), Usage()),
        )

    def _warnings(self, votes: Votes, outcome: _Outcome, limit: str | None) -> Iterator[Caveat]:
        config = self.config
        yield from warnings.of_limit(limit)
        for (model, scored), state in self.states.items():
            if scored:
                yield from state.warnings
                continue
            samples = [
                sample
                for sample, ballot in zip(self.samples, votes.ballots, strict=True)
                if ballot.model == model and not ballot.probabilities
            ]
            yield from warnings.of_model(state, state.position - len(samples))
            yield from warnings.of_sampling(state.name, samples, json=bool(state.request.schema))
        yield from self.notes
        yield from warnings.of_reading(self.samples, votes.ballots)
        yield from self.reader.warnings()
        yield from warnings.of_tie(outcome.evidence)
        if config.calibration is not None:
            yield from config.calibration.mismatches(votes.models, config.description)


def _winning_sample(votes: Votes, verdict: Verdict) -> int:
    """Find the first sample that gave the winning answer, from the credited model."""
    voters = [i for i, ballot in enumerate(votes.ballots) if ballot.choice == verdict.choice]
    return next((i for i in voters if votes.ballots[i].model == verdict.model), voters[0])
