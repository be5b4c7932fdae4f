"""Score full votes of any subset of the models, from ballots that are built once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from statistics import fmean

from votive.analysis.comparing.contenders import Contender
from votive.analysis.comparing.graded_recording import GradedRecording
from votive.analysis.comparing.simulation import decisions_of, outcome, simulated
from votive.analysis.comparing.strategy_runs import StrategyRun
from votive.confidence.settle import agreement
from votive.storage.contents import SampleKey
from votive.storage.grading import UNREADABLE
from votive.strategies.base import Ballot, Order, Verdict, Votes, evidence_for
from votive.strategies.entropy import EntropySelection, entropy
from votive.strategies.majority import MajorityVote

Subset = tuple[str, ...]


class Subsets:
    """Votes on the first `depth` samples under `keys`, which differ only in their model."""

    def __init__(self, graded: GradedRecording, keys: Sequence[SampleKey], depth: int) -> None:
        self._graded, self._depth = graded, depth
        self._keys = {key.model: key for key in keys}
        self._temperature, self._reasoning = keys[0].temperature, keys[0].reasoning
        self._runs: dict[Subset, tuple[StrategyRun, StrategyRun]] = {}
        self._pooled = MajorityVote(depth, self._temperature)
        self._entropy = EntropySelection(depth, self._temperature)
        self.alone: dict[str, StrategyRun] = {}
        """Each model's own vote."""
        self._ballots: dict[str, list[list[Ballot]]] = {}
        self._standings: dict[str, list[tuple[float, int | None]]] = {}
        for number, model in enumerate(self._keys):
            kept: list[Votes] = []
            contender = Contender(self._pooled, (model,), self._reasoning)
            self.alone[model] = simulated(graded, contender, keep=kept)
            distinct = {ballot for votes in kept for ballot in votes.ballots}
            moved = {ballot: ballot._replace(model=number) for ballot in distinct}
            self._ballots[model] = [[moved[ballot] for ballot in each.ballots] for each in kept]
            self._standings[model] = list(map(_standing, kept))

    def runs(self, subset: Subset) -> tuple[StrategyRun, StrategyRun]:
        """Return the runs of the pooled vote and of entropy selection."""
        if subset not in self._runs:
            self._runs[subset] = self._vote(subset)
        return self._runs[subset]

    def one_vote_each(self, subset: Subset) -> float:
        """Return the accuracy of a vote in which each model's own winner counts once."""
        right = []
        for index in self._graded.labelled:
            winners = Counter(self.alone[model].picks[index][0] for model in subset)
            del winners[UNREADABLE]
            tied = [choice for choice, count in winners.items() if count == max(winners.values())]
            correct = self._graded.questions[index].correct or ()
            right.append(sum(choice in correct for choice in tied) / max(len(tied), 1))
        return fmean(right)

    def _vote(self, subset: Subset) -> tuple[StrategyRun, StrategyRun]:
        graded, names = self._graded, tuple(self._keys)
        strategies = self._pooled, self._entropy
        pooled, selected = runs = [
            StrategyRun.of(Contender(strategy, subset, self._reasoning)) for strategy in strategies
        ]
        rounds = (tuple(Order(names.index(m), self._depth, self._temperature) for m in subset),)
        for index, question in enumerate(graded.questions):
            ballots = tuple(chain.from_iterable(self._ballots[m][index] for m in subset))
            votes = Votes(names, ballots, rounds, graded.options[index])
            by_key = question.readings or {}
            readings = [
                reading
                for model in subset
                for reading in list(by_key.get(self._keys[model], {}).values())[: self._depth]
            ]
            surest = None if readings else self._surest(subset, index)
            for run, strategy in zip(runs, strategies, strict=True):
                if run is selected and surest is not None:
                    choice, confidence = surest, agreement(evidence_for(Verdict(surest), votes))
                else:
                    decisions = decisions_of(graded, index, strategy, readings)
                    choice, confidence = outcome(graded, index, strategy, votes, decisions)
                run.picks.append((choice,))
                run.confidences.append(confidence)
        for run in runs:
            for model in subset:
                run.spent.update(self.alone[model].spent)
                run.priced &= self.alone[model].priced
        return pooled, selected

    def _surest(self, subset: Subset, index: int) -> int | None:
        """Return what entropy selection picks if it has no tie to break, which saves most time."""
        standings = [self._standings[model][index] for model in subset]
        least = min(own for own, _ in standings)
        leaders = {leader for own, leader in standings if own == least}
        return leaders.pop() if len(leaders) == 1 else None


def _standing(votes: Votes) -> tuple[float, int | None]:
    """Return one model's entropy, and its leading class unless that is tied."""
    first, second = votes.top_two
    return entropy(votes, 0), votes.counts.most_common(1)[0][0] if first > second else None
