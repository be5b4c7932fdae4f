"""Look for the best use of several models, among the samples that their pooled vote drew.

Whatever depends on the gold answers takes the questions that it may learn from, so that the whole
search can be cross-validated.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Any

from votive.analysis.graded import Fold, GradedRecording, Places, at
from votive.analysis.runs import Contender, StrategyRun, outcome, prompt_name, simulated, votes_of
from votive.confidence.weights import routing_weights, vote_weights
from votive.storage.grading import UNREADABLE
from votive.storage.recording import SampleKey
from votive.storage.replay_backend import NotRecordedError
from votive.strategies.base import Ballot, Order, Strategy, Votes
from votive.strategies.cascade import Cascade
from votive.strategies.entropy import EntropySelection
from votive.strategies.majority import MajorityVote
from votive.strategies.stopping import Lead
from votive.strategies.weighted import RoutedVote, WeightedVote

Subset = tuple[str, ...]

LEAST_LABELS = 25
WAYS_TO_COMBINE = {
    "average_model": "average model",
    "best_model": "best model",
    "one_vote_each": "one vote per model",
    "pooled": "all samples pooled",
    "entropy": "entropy selection",
}

# Six models have 57 subsets of two or more, and each further model doubles that.
_MOST_FOR_ALL_SUBSETS = 6
_CASCADE_SAMPLES = 8


def searches_of(graded: GradedRecording, folds: Sequence[Fold]) -> list[Search]:
    """Start a search for each prompt style that several models have answered."""
    searches = []
    for _, group in itertools.groupby(graded.main_keys, lambda key: key.reasoning):
        first, *others = group
        keys = [first, *(key for key in others if key.temperature == first.temperature)]
        if len(keys) > 1 and first.temperature and min(map(graded.depths.__getitem__, keys)) > 1:
            with suppress(NotRecordedError):
                searches.append(Search(graded, keys, folds))
    return searches


class Search:
    """Tries setups of the models under `keys`, which differ in nothing else."""

    def __init__(
        self, graded: GradedRecording, keys: Sequence[SampleKey], folds: Sequence[Fold]
    ) -> None:
        self._graded, self._keys, self._folds = graded, keys, folds
        self._models = tuple(key.model for key in keys)
        self._depth = min(graded.depths[key] for key in keys)
        self._temperature, self._reasoning = keys[0].temperature, keys[0].reasoning
        self._labelled = bool(folds) and len(graded.labelled) >= LEAST_LABELS
        self._subsets = Subsets(graded, keys, self._depth)
        self._runs: dict[Contender, StrategyRun] = {}
        self._scores: dict[StrategyRun, list[float]] = {}
        self._costs = {
            model: run.spent["cost"] / run.spent["samples"]
            for model, run in self._subsets.alone.items()
            if run.priced
        }

    def listed(self) -> list[StrategyRun]:
        """Run the setups that always get a row: each model's cheap votes, and fitted ensembles."""
        depth, temperature = self._depth, self._temperature
        runs = [
            self._run(MajorityVote(depth, temperature, Lead(lead)), (model,))
            for model in self._models
            for lead in (2, 4)
            if lead < depth
        ]
        if not self._labelled or not any(q.correct for q in self._graded.questions):
            return runs
        shares = {key.model: self._shares(key) for key in self._keys}

        def fit_routed(train: Places) -> dict[str, float]:
            right = {model: {p: own[p][0] for p in train} for model, own in shares.items()}
            return routing_weights(right, self._costs)

        def fit_weighted(train: Places) -> dict[str, float]:
            return vote_weights(
                {model: {p: own[p] for p in train} for model, own in shares.items()}
            )

        # One model may get every sample of a routed vote, and has no more than `depth`.
        settings: dict[str, Any] = {"samples": min(RoutedVote.samples, depth)}
        routed = [partial(RoutedVote, **settings, stop=Lead(k)) for k in (2, 3) if k < depth]
        stops = (None, Lead(4)) if depth > 4 else (None,)
        weighted = [partial(WeightedVote, samples=depth, stop=stop) for stop in stops]
        return [*runs, *self._fitted(fit_routed, routed), *self._fitted(fit_weighted, weighted)]

    def screened(self, train: Places) -> list[StrategyRun]:
        """Run the many setups of which only the best get a row: subsets and cascades."""
        if not self._labelled:
            return []
        subsets = [subset for subset in self._chosen_subsets(train) if subset != self._models]
        full = [run for subset in subsets for run in self._subsets.runs(subset)]
        early = [
            self._run(_with_stop(run.contender.strategy, Lead(2 * len(run.models))), run.models)
            for run in self.best_of_each_kind(full, train)
            if self._depth > 2
        ]
        return [*full, *early, *self._cascades(train).values()]

    def best_of_each_kind(self, runs: Sequence[StrategyRun], train: Places) -> list[StrategyRun]:
        """Keep the most accurate run of each strategy. The fewest samples win a tie."""
        ranked = sorted(runs, key=lambda run: (self._right(run, train), -run.spent["samples"]))
        best = {run.name: run for run in ranked}.values()
        return [run for run in runs if run in best]

    def rows(self) -> list[dict[str, Any]]:
        """Describe each subset of the models as Tong et al. do, the best first."""
        if not self._labelled:
            return []
        every = range(len(self._graded.labelled))
        cascades = {frozenset(models): run for models, run in self._cascades(every).items()}
        rows: list[dict[str, Any]] = []
        for subset in self._chosen_subsets(every):
            pooled, _ = self._subsets.runs(subset)
            cascade = cascades.get(frozenset(subset))
            rows.append(
                {
                    "models": "all" if subset == self._models else ", ".join(subset),
                    "prompt": prompt_name(self._reasoning),
                    **self._subsets.accuracies(subset),
                    "cascade": None if cascade is None else self._subsets.accuracy(cascade),
                    "cost": pooled.spent["cost"] / len(pooled.picks) if pooled.priced else None,
                }
            )
        return sorted(rows, key=lambda row: -max(row["pooled"], row["entropy"]))

    def _chosen_subsets(self, train: Places) -> list[Subset]:
        """List every subset of the best six models, and those that leave out one or the worst."""
        ranked, best = self._ranked(train), self._ranked(train)[:_MOST_FOR_ALL_SUBSETS]
        sizes = range(2, len(ranked) + 1)
        subsets = [
            *(subset for size in sizes for subset in itertools.combinations(best, size)),
            *(ranked[:size] for size in sizes),
            *itertools.combinations(ranked, max(len(ranked) - 1, 2)),
        ]
        ordered = {tuple(m for m in self._models if m in subset) for subset in subsets}
        return sorted(ordered, key=lambda s: (len(s), list(map(self._models.index, s))))

    def _cascades(self, train: Places) -> dict[Subset, StrategyRun]:
        """Run each pair that ends in one of the best two models, and all the models.

        The cheapest is asked first. Without prices, the order is the one given.
        """
        priced = len(self._costs) == len(self._models)
        order = sorted(self._models, key=self._costs.__getitem__) if priced else self._models
        best = self._ranked(train)[:2]
        pairs = (pair for pair in itertools.combinations(order, 2) if pair[1] in best)
        cascade = Cascade(min(self._depth, _CASCADE_SAMPLES), self._temperature, Lead(3))
        return {models: self._run(cascade, models) for models in (*pairs, tuple(order))}

    def _fitted(
        self, fit: Callable[[Places], dict[str, float]], kinds: Sequence[Callable[..., Strategy]]
    ) -> list[StrategyRun]:
        """Score each question with weights from the other folds. The run keeps those from all."""
        graded, runs = self._graded, []
        final = fit(range(len(graded.labelled)))
        held_out = [fit(fold.train) for fold in self._folds]
        for kind in kinds:
            strategy = kind(final, temperature=self._temperature)
            strategies = [strategy] * len(graded.ids)
            for fold, weights in zip(self._folds, held_out, strict=True):
                own = kind(weights, temperature=self._temperature)
                for place in fold.test:
                    strategies[graded.labelled[place]] = own
            contender = Contender(strategy, self._models, self._reasoning)
            run = simulated(graded, contender, strategies=strategies)
            run.name = f"{type(strategy).__name__}(fitted{run.name.rpartition('}')[2]}"
            runs.append(run)
        return runs

    def _shares(self, key: SampleKey) -> list[tuple[float, float]]:
        """Return the shares of each labelled question's samples that are right and wrong."""
        rows, shares = self._graded.rows(key), []
        for index in self._graded.labelled:
            correct = self._graded.questions[index].correct or ()
            read = Counter(choice in correct for choice in rows[index] if choice != UNREADABLE)
            shares.append((read[True] / len(rows[index]), read[False] / len(rows[index])))
        return shares

    def _ranked(self, train: Places) -> list[str]:
        alone = self._subsets.alone
        return sorted(self._models, key=lambda m: -self._right(alone[m].as_in_papers, train))

    def _right(self, run: StrategyRun, places: Places) -> float:
        if run not in self._scores:
            self._scores[run] = run.scores([q.correct for q in self._graded.questions])
        return sum(at(self._scores[run], places))

    def _run(self, strategy: Strategy, models: Subset) -> StrategyRun:
        contender = Contender(strategy, models, self._reasoning)
        if contender not in self._runs:
            self._runs[contender] = simulated(self._graded, contender)
        return self._runs[contender]


def _with_stop(strategy: Any, stop: Lead) -> Strategy:
    changed: Strategy = dataclasses.replace(strategy, stop=stop)
    return changed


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
        for number, model in enumerate(self._keys):
            kept: list[Votes] = []
            contender = Contender(self._pooled, (model,), self._reasoning)
            self.alone[model] = simulated(graded, contender, keep=kept)
            distinct = {ballot for votes in kept for ballot in votes.ballots}
            moved = {ballot: ballot._replace(model=number) for ballot in distinct}
            self._ballots[model] = [[moved[ballot] for ballot in each.ballots] for each in kept]

    def runs(self, subset: Subset) -> tuple[StrategyRun, StrategyRun]:
        """Return the runs of the pooled vote and of entropy selection."""
        if subset not in self._runs:
            self._runs[subset] = self._vote(subset)
        return self._runs[subset]

    def accuracy(self, run: StrategyRun) -> float:
        return fmean(run.as_in_papers.scores([q.correct for q in self._graded.questions]))

    def accuracies(self, subset: Subset) -> dict[str, float]:
        """Score each of `WAYS_TO_COMBINE`."""
        alone = [self.accuracy(self.alone[model]) for model in subset]
        together = map(self.accuracy, self.runs(subset))
        scores = (fmean(alone), max(alone), self._one_vote_each(subset), *together)
        return dict(zip(WAYS_TO_COMBINE, scores, strict=True))

    def _one_vote_each(self, subset: Subset) -> float:
        """Return the accuracy of a vote in which each model's own winner counts once."""
        right = []
        for index in self._graded.labelled:
            votes = votes_of([self.alone[model].leaders[index][0] for model in subset])
            tied = [choice for choice, count in votes.counts.items() if count == votes.top_two[0]]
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
            for run, strategy in zip(runs, strategies, strict=True):
                run.add(*outcome(graded, index, strategy, votes, readings))
        for run in runs:
            for model in subset:
                run.spent.update(self.alone[model].spent)
                run.priced &= self.alone[model].priced
        return pooled, selected
