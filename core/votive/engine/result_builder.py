"""Build a question's Tally, and the draft of its Result, from its samples and votes.

A draft holds what was found. Its confidence, and whether it abstains, are left to `settle`.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from votive.answers.base import AnswerType, SetAnswerType
from votive.answers.prose import Prose
from votive.answers.reader import Kind, Parsed, Reader, Reading
from votive.answers.semantic import WholeReply
from votive.answers.typical import most_typical
from votive.confidence import fallback
from votive.confidence.evidence import reply_stats
from votive.confidence.settle import Policy, agreement
from votive.engine import warnings
from votive.engine.config import Config
from votive.engine.copies import weights_of
from votive.engine.judge import judge_reports
from votive.engine.model_state import ModelState
from votive.engine.rounds import Decision, Decisions
from votive.engine.setup import policy_for, setup_of
from votive.engine.spending import cost_of, usage_of
from votive.parsing.final_answer import without_answer_line
from votive.parsing.thinking import as_written, visible
from votive.question import Question, prior_of
from votive.result import (
    Candidate,
    Evidence,
    ModelReport,
    ReplyStats,
    Result,
    Round,
    Tally,
    as_text,
)
from votive.sample import Caveat, Sample, Usage
from votive.strategies.base import Verdict, Votes, evidence_for
from votive.strategies.entropy import entropy


@dataclass(frozen=True)
class _Outcome:
    """The state of the vote."""

    decision: Decision
    candidates: dict[int | None, Candidate[Any]]
    """By class, the winner first. A winning set that no sample gave has the class None."""
    weights: list[float]
    """Each sample's weight in the confidence, which is under 1 for a copy."""
    winner: int | None = None
    """The index of the sample that is returned for the winning class."""


@dataclass
class ResultBuilder:
    config: Config
    question: Question
    reader: Reader
    other_states: list[ModelState]
    """What was spent besides the samples: on judges, and before the vote."""
    states: dict[tuple[int, bool], ModelState] = field(default_factory=dict)
    """By the model's index, and whether the request is for option probabilities."""
    samples: list[Sample[Any]] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    """Like `samples`, one entry for each ballot of the vote."""
    rounds: list[Round] = field(default_factory=list)
    notes: list[Caveat] = field(default_factory=list)
    lacks_models: bool = False
    """Whether a model that the vote relies on has been down, as of the latest outcome."""
    _drafted: Votes | None = None

    @property
    def answer(self) -> AnswerType[Any]:
        return self.question.answer or self.config.answer

    @cached_property
    def setup(self) -> dict[str, str]:
        return setup_of(self.config, self.question)

    def policy(self) -> tuple[Policy, tuple[Caveat, ...]]:
        """Return how to settle this vote, and a warning if the calibration does not hold for it."""
        return policy_for(self.config, self.question, self.setup, lacks_models=self.lacks_models)

    @cached_property
    def decisions(self) -> Decisions:
        return Decisions(self.config.strategy, self.answer, self.readings)

    def cost(self) -> float | None:
        """Add up the dollars spent. A strategy's prices give a figure even for unpriced judges."""
        if (total := cost_of([*self.states.values(), *self.other_states])) is not None:
            return total
        names = self.config.names
        spent = [usage_of(self._states_of(model)) for model in range(len(names))]
        return self.config.strategy.cost(names, spent)

    def usage(self) -> Usage:
        return usage_of([*self.states.values(), *self.other_states])

    def tally(self, votes: Votes) -> Tally[Any]:
        outcome = self._outcome(votes)
        return Tally(
            candidates=tuple(outcome.candidates.values()),
            rounds=tuple(self.rounds),
            confidence=self.policy()[0].confidence(outcome.decision.evidence),
            usage=self.usage(),
            cost=self.cost(),
        )

    def without_vote(self, stop_reason: str) -> Result[Any]:
        return Result(
            id=self.question.id,
            answer=None,
            confidence=0,
            strategy=self.config.description if stop_reason == "no_sources" else "",
            stop_reason=stop_reason,
            warnings=prior_of(self.question).warnings,
        )

    def billed(self, draft: Result[Any], limit: str | None) -> Result[Any]:
        """Add all that was spent, once the last request has ended, and any `limit` it met."""
        reports = draft.models or [ModelReport(name=name, samples=0) for name in self.config.names]
        spent = map(self._states_of, range(len(reports)))
        models = tuple(
            report.model_copy(update={"usage": usage_of(states), "cost": cost_of(states)})
            for report, states in zip(reports, spent, strict=True)
        )
        judges = judge_reports(self.other_states, self.config.models)
        bill = {"models": models, "judges": judges, "usage": self.usage(), "cost": self.cost()}
        notes = (*warnings.of_limit(limit), *draft.warnings, *self.policy()[1])
        return draft.model_copy(update=bill | {"warnings": notes, "setup": self.setup})

    def runner_up(self, draft: Result[Any]) -> Result[Any] | None:
        """Draft the same vote with its second answer as the winner, if that is a close second."""
        second = next((at for at, s in enumerate(draft.samples) if s.candidate == 1), None)
        if self._drafted is None or second is None or isinstance(self.answer, SetAnswerType):
            return None
        if draft.candidates[0].votes - draft.candidates[1].votes > 1:
            return None
        return self.draft(self._drafted, draft.stop_reason, self.readings[second].choice)

    def draft(self, votes: Votes, stop_reason: str, choice: int | None = None) -> Result[Any]:
        """Describe the vote. `choice` is a class that wins in place of the strategy's."""
        config, self._drafted = self.config, votes
        outcome = self._outcome(votes, choice)
        places = {choice: place for place, choice in enumerate(outcome.candidates)}
        samples = tuple(
            sample.model_copy(
                update={
                    "answer": reading.answer,
                    "model": votes.models[ballot.model],
                    "round": ballot.round,
                    "candidate": None if ballot.choice is None else places[ballot.choice],
                }
            )
            for sample, reading, ballot in zip(
                self.samples, self.readings, votes.ballots, strict=True
            )
        )
        winner = None if outcome.winner is None else samples[outcome.winner]
        leader = next(iter(outcome.candidates.values()), None)
        reports = tuple(self._report(votes, model) for model in range(len(votes.models)))
        evidence, fields = outcome.decision.evidence, outcome.decision.member_agreement
        reading = None if outcome.winner is None else self.readings[outcome.winner]
        if reading is not None and not fields:
            fields = self.reader.field_agreement(reading, self.readings)
        # Copies and missing models weaken the agreement on a part as they do that on the whole.
        most = agreement(Evidence(votes=sum(outcome.weights), samples=evidence.samples))
        return Result(
            id=self.question.id,
            answer=leader and leader.answer,
            text=winner.text if winner else "",
            confidence=0,
            kind=self.reader.kind(outcome.decision.choice),
            model=winner.model if winner else None,
            strategy=config.description,
            stop_reason=stop_reason,
            candidates=tuple(outcome.candidates.values()),
            evidence=evidence,
            field_agreement={name: min(share, most) for name, share in fields.items()},
            not_compared=() if reading is None else tuple(self.reader.not_compared(reading)),
            edited_text=self._whole_reply(winner),
            rounds=tuple(self.rounds),
            models=reports,
            warnings=tuple(dict.fromkeys(self._warnings(votes, outcome))),
            samples=samples,
        )

    def _outcome(self, votes: Votes, chosen: int | None = None) -> _Outcome:
        weights = self._weights(votes)
        weighted = replace(votes, weights=weights) if min(weights, default=1) < 1 else votes
        decision = self._fallen_back(weighted, self.decisions.decide(weighted))
        if chosen is not None:
            decision = Decision(evidence_for(Verdict(chosen), weighted), chosen)
        missing = self._missing(votes)
        self.lacks_models = missing > 0
        more = {
            "samples": decision.evidence.samples * (1 + missing),
            "options": votes.options,
            "replies": self._reply_stats(votes, decision.choice),
        }
        decision = replace(decision, evidence=decision.evidence.model_copy(update=more))
        winner = self._winning_sample(votes, decision)
        candidates: dict[int | None, Candidate[Any]] = {}
        if decision.members is not None:
            count = 0 if decision.choice is None else votes.counts[decision.choice]
            candidates[decision.choice] = Candidate(answer=decision.members, votes=count)
        elif winner is not None and decision.choice is not None:
            # Equal answers may be worded differently, and the Result's text must match its answer.
            answer = self.readings[winner].answer
            candidates[decision.choice] = self._candidate(votes, decision.choice, answer)
        for choice, _ in votes.counts.most_common():
            if choice not in candidates:
                candidates[choice] = self._candidate(
                    votes, choice, self.reader.firsts[choice].value
                )
        return _Outcome(decision, candidates, weights, winner)

    def _missing(self, votes: Votes) -> float:
        """Return what the models that are down would have added, as a share of the samples."""
        if not votes.ballots:
            return 0.0
        sizes = [len(votes.of(model)) for model in range(len(votes.models))]
        lacks = (max(sizes) * self.config.strategy.stake(votes, m) - sizes[m] for m in votes.silent)
        return sum(max(lack, 0) for lack in lacks) / len(votes.ballots)

    def _drawn(self, votes: Votes, model: int) -> list[int]:
        """Index the samples that the vote drew from a model. The caller's own are left out."""
        own = [i for i, b in enumerate(votes.ballots) if b.model == model and not b.probabilities]
        return own[len(self.question.samples) :] if model == 0 else own

    def _weights(self, votes: Votes) -> list[float]:
        weights: dict[int, float] = {}
        for model in {ballot.model for ballot in votes.ballots}:
            drawn, state = self._drawn(votes, model), self.states[model, False]
            samples = [self.samples[index] for index in drawn]
            found = weights_of(samples, state.responses, json=bool(state.request.schema))
            weights.update(zip(drawn, found, strict=True))
        return [weights.get(index, 1.0) for index in range(len(votes.ballots))]

    def _fallen_back(self, votes: Votes, decision: Decision) -> Decision:
        """Take the first sample of the leading action, if the vote hangs on a missing verdict."""
        if decision.choice is None or not (unjudged := self.reader.unjudged):
            return decision
        action = next(each.action for each in self.readings if each.choice == decision.choice)
        choices = [each.choice if each.action == action else None for each in self.readings]
        if fallback.stands(decision.choice, choices, unjudged):
            return decision
        texts = [as_text(reading.answer) for reading in self.readings]
        first = votes.ballots[fallback.first_sample(choices, texts)]
        assert first.choice is not None
        return Decision(evidence_for(Verdict(first.choice), votes), first.choice, first.model)

    def _reply_stats(self, votes: Votes, winner: int | None) -> tuple[ReplyStats, ...]:
        drawn = defaultdict(list)
        for model in dict.fromkeys(ballot.model for ballot in votes.ballots):
            for at in self._drawn(votes, model):  # the usage leaves out a Question's own samples
                sample, ballot = self.samples[at], votes.ballots[at]
                drawn[ballot.model].append((sample, winner is not None and ballot.choice == winner))
        return tuple(
            reply_stats(votes.models[model], own, usage_of([self.states[model, False]]))
            for model, own in drawn.items()
        )

    def _candidate(self, votes: Votes, choice: int, answer: Any) -> Candidate[Any]:
        return Parsed(self._kind(choice), answer).candidate(votes.counts[choice])

    def _kind(self, choice: int) -> Kind:
        """Find the commonest kind of reply in a class. Only the ways of declining share one."""
        kinds = Counter(reading.kind for reading in self.readings if reading.choice == choice)
        return max(kinds, key=lambda kind: (kinds[kind], kind == "not_in_context"))

    def _winning_sample(self, votes: Votes, decision: Decision) -> int | None:
        """Choose the credited model's winning sample that the other winners bear out best."""
        if decision.choice is None:
            return None
        kind = self._kind(decision.choice)
        winners = [
            index
            for index, reading in enumerate(self.readings)
            if (reading.choice, reading.kind) == (decision.choice, kind)
        ]
        is_streamed = prior_of(self.question).reply is not None
        if (self.config.verify or is_streamed) and self.question.samples and winners[0] == 0:
            return 0  # it may have been verified or shown already
        credited = [i for i, at in enumerate(winners) if votes.ballots[at].model == decision.model]
        texts = list(map(self._free_text, winners))
        if kind == "answer" and self.config.claims is None and self._lack_prose(winners):
            texts = [""] * len(texts)
        # Only a claim check notices a number of the passages that is put in the wrong place.
        passages = self.question.sources if self.config.claims else ()
        agreeing = not isinstance(self.answer, Prose)
        return winners[most_typical(texts, credited or None, passages, agreeing=agreeing)]

    def _lack_prose(self, indexes: list[int]) -> bool:
        """Check if replies differ only in how they spell the answer, so that any one will do."""
        if self._answer_has_prose(self.readings[indexes[0]]):
            return False
        proses = map(without_answer_line, {self.samples[index].text for index in indexes})
        first = next(proses)
        bare = (self.samples[i].text.strip() == as_text(self.readings[i].answer) for i in indexes)
        return all(prose == first for prose in proses) or all(bare)

    def _answer_has_prose(self, reading: Reading) -> bool:
        """Check if the answer itself holds details that the vote did not compare."""
        is_reply = reading.kind == "answer" and isinstance(self.answer, WholeReply)
        return is_reply or bool(self.reader.not_compared(reading))

    def _free_text(self, index: int) -> str:
        return self.reader.free_text(self.samples[index], self.readings[index])

    def _whole_reply(self, winner: Sample[Any] | None) -> str | None:
        """An `Answer:` line that votive did not ask for is the model's own, and must stay."""
        if winner is None or self.answer.instruct(reasoning=True, grounded=False):
            return None
        if isinstance(self.answer, WholeReply) and self.config.claims is None:
            return winner.text
        prose = as_written(winner.text) if self.config.claims else visible(winner.text)
        return prose if prose.strip() else None

    def _states_of(self, model: int) -> list[ModelState]:
        states = [state for (index, _), state in self.states.items() if index == model]
        backend = self.config.models[model]
        return states + [state for state in self.other_states if state.backend is backend]

    def _report(self, votes: Votes, model: int) -> ModelReport:
        ballots = votes.of(model)
        return ModelReport(
            name=votes.models[model],
            samples=len(ballots),
            lost=votes.ordered(model) - sum(not ballot.probabilities for ballot in ballots),
            entropy=entropy(votes, model) if ballots or votes.ordered(model) else None,
        )

    def _warnings(self, votes: Votes, outcome: _Outcome) -> Iterator[Caveat]:
        config = self.config
        yield from prior_of(self.question).warnings
        for (model, scored), state in self.states.items():
            if scored:
                yield from state.warnings
                continue
            sampled = sum(not ballot.probabilities for ballot in votes.of(model))
            yield from warnings.of_model(state, state.position - sampled)
            drawn = self._drawn(votes, model)
            samples, weights = [self.samples[i] for i in drawn], [outcome.weights[i] for i in drawn]
            yield from warnings.of_sampling(state.name, samples, weights, state.warnings)
        yield from self.notes
        yield from warnings.of_reading(self.samples, votes.ballots)
        yield from self.reader.warnings()
        is_open = self.reader.kind(outcome.decision.choice) == "open"
        if (shown := outcome.winner) is not None and config.claims is None and not is_open:
            others = [self._free_text(at) for at in range(len(self.samples)) if at != shown]
            # The vote itself says how far the answer is shared.
            reading = self.readings[shown]
            answer = "" if self._answer_has_prose(reading) else as_text(reading.answer)
            known = f"{self.question.text}\n{answer}"
            yield from warnings.of_details(self._free_text(shown), others, known)
        yield from warnings.of_tie(outcome.decision.evidence)


def about_first_sample(draft: Result[Any], shown: str) -> Result[Any]:
    """Make a draft describe its first sample, which the user has seen and need not have won."""
    first = draft.samples[0]
    changes: dict[str, Any] = {"text": first.text, "edited_text": shown}
    if first.candidate != 0:
        votes = 0 if first.candidate is None else draft.candidates[first.candidate].votes
        leader = max((candidate.votes for candidate in draft.candidates), default=0)
        message = "The streamed reply lost the vote. Withdraw it, or mark it as unreliable."
        changes |= {
            "answer": None,
            "evidence": Evidence(votes=votes, runner_up=leader, samples=len(draft.samples)),
            "warnings": (*draft.warnings, Caveat(code="streamed_reply_lost", message=message)),
        }
    return draft.model_copy(update=changes)


def about_reply(draft: Result[Any], reply: str) -> Result[Any]:
    """Make a draft describe a reply that no vote chose. Its samples are there to compare with."""
    prose = as_written(reply)
    given = {"answer": prose, "text": reply, "edited_text": prose, "stop_reason": "checked"}
    unvoted: dict[str, Any] = {
        "model": None,
        "evidence": Evidence(),
        "field_agreement": {},
        "not_compared": (),
    }
    return draft.model_copy(update=given | unvoted)
