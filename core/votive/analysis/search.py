"""Look for the best use of several models, among the samples that their pooled vote drew.

Whatever depends on the gold answers takes the questions that it may learn from, so that the whole
search can be cross-validated.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, combinations, groupby
from statistics import fmean

from votive.analysis.graded import GradedRecording, Places, at, prompt_name
from votive.analysis.runs import Contender, StrategyRun, simulated, votes_of
from votive.analysis.tables import Row
from votive.confidence.weights import routing_weights, vote_weights
from votive.storage.grading import UNREADABLE
from votive.storage.recording import SampleKey
from votive.storage.replay_backend import NotRecordedError
from votive.strategies.base import Order, Strategy, Votes
from votive.strategies.ensembles import Cascade, RoutedVote, WeightedVote
from votive.strategies.standard import EntropySelection, MajorityVote
from votive.strategies.stopping import Lead

Subset = tuple[str, ...]

LEAST_LABELS = 25

# Six models have 57 subsets of two or more, and each further model doubles that.
_MOST_FOR_ALL_SUBSETS = 6
_CASCADE_SAMPLES = 8
_FULL_VOTES = (MajorityVote, EntropySelection)


def searches_of(graded: GradedRecording, judging: Counter[str] | None = None) -> Iterator[Search]:
    """Start a search for each prompt style that several models have answered."""
    for _, (first, *others) in groupby(graded.main_keys, lambda key: key.reasoning):
        keys = [first, *(key for key in others if key.temperature == first.temperature)]
        if len(keys) > 1 and first.temperature and min(map(graded.depths.__getitem__, keys)) > 1:
            with suppress(NotRecordedError):
                yield Search(graded, keys, judging)


class Search:
    """Tries setups of the models under `keys`, which differ in nothing else.

    It calls no judge, so each setup that it finds is charged `judging` on top.
    """

    def __init__(
        self,
        graded: GradedRecording,
        keys: Sequence[SampleKey],
        judging: Counter[str] | None = None,
    ) -> None:
        self._graded, self._judging = graded, judging or Counter()
        self._keys = {key.model: key for key in keys}
        self._models = tuple(self._keys)
        self._depth = min(graded.depths[key] for key in keys)
        self._temperature, self._reasoning = keys[0].temperature, keys[0].reasoning
        self._setup = partial(Contender, reasoning=self._reasoning)
        self._labelled = bool(graded.folds) and len(graded.labelled) >= LEAST_LABELS
        self._runs: dict[Contender, StrategyRun] = {}
        self._alone, self._ballots = {}, {}
        for number, model in enumerate(self._models):
            kept: list[Votes] = []
            vote = self._setup(MajorityVote(self._depth, self._temperature), (model,))
            self._alone[model] = simulated(graded, vote, keep=kept)
            distinct = {ballot for votes in kept for ballot in votes.ballots}
            moved = {ballot: ballot._replace(model=number) for ballot in distinct}
            self._ballots[model] = [[moved[ballot] for ballot in each.ballots] for each in kept]
        priced = {model: run for model, run in self._alone.items() if run.priced}
        self._costs = {m: run.spent["cost"] / run.spent["samples"] for m, run in priced.items()}

    def listed(self) -> list[StrategyRun]:
        """Run the setups that always get a row: each model's cheap votes, and fitted ensembles."""
        depth, temperature = self._depth, self._temperature
        cheap = [MajorityVote(depth, temperature, Lead(lead)) for lead in (2, 4) if lead < depth]
        runs = [self._run(strategy, (model,)) for model in self._models for strategy in cheap]
        if not self._labelled or not any(self._graded.labelled.values()):
            return runs
        shares = {model: self._shares(key) for model, key in self._keys.items()}

        def fit_routed(train: Places) -> dict[str, float]:
            right = {model: {p: own[p][0] for p in train} for model, own in shares.items()}
            return routing_weights(right, self._costs)

        def fit_weighted(train: Places) -> dict[str, float]:
            return vote_weights({m: {p: own[p] for p in train} for m, own in shares.items()})

        # One model may get every sample of a routed vote, and has no more than `depth`.
        most = min(RoutedVote.samples, depth)
        routed = [partial(RoutedVote, samples=most, stop=Lead(k)) for k in (2, 3) if k < depth]
        stops = (None, Lead(4)) if depth > 4 else (None,)
        weighted = [partial(WeightedVote, samples=depth, stop=stop) for stop in stops]
        return [*runs, *self._fitted(fit_routed, routed), *self._fitted(fit_weighted, weighted)]

    def screened(self, train: Places) -> list[StrategyRun]:
        """Run the many setups of which only the best get a row: subsets and cascades."""
        if not self._labelled:
            return []
        subsets = [subset for subset in self._subsets(train) if subset != self._models]
        full = [run for subset in subsets for run in self.full_votes(subset)]
        early = []
        for run in best_of_each_kind(full, train) if self._depth > 2 else ():
            kind: Callable[..., Strategy] = type(run.setup.strategy)
            stop = Lead(2 * len(run.setup.models))
            early.append(self._run(kind(self._depth, self._temperature, stop), run.setup.models))
        return [*full, *early, *self._cascades(train)]

    def rows(self) -> list[Row]:
        """Describe each subset of the models as Tong et al. do, the best first."""
        if not self._labelled:
            return []
        graded, rows = self._graded, list[Row]()
        cascades = {frozenset(run.setup.models): run for run in self._cascades(graded.every)}
        for subset in self._subsets(graded.every):
            cascade, alone = cascades.get(frozenset(subset)), [self._alone[m] for m in subset]
            cost = sum(run.spent["cost"] for run in alone) / len(graded.ids)
            rows.append(
                {
                    "models": "all" if subset == self._models else ", ".join(subset),
                    "prompt": prompt_name(self._reasoning),
                    **self.accuracies(subset),
                    "cascade": cascade and fmean(graded.marks(cascade.leaders)),
                    "cost": cost if all(run.priced for run in alone) else None,
                }
            )
        return sorted(rows, key=lambda row: -max(row["pooled"], row["entropy"]))

    def accuracies(self, subset: Subset) -> dict[str, float]:
        """Score each of the paper's ways to combine these models."""
        graded, alone = self._graded, [self._alone[model] for model in subset]
        runs = *self.full_votes(subset), *alone
        pooled, selected, *own = (fmean(graded.marks(run.leaders)) for run in runs)
        one_vote_each = []
        for index, correct in graded.labelled.items():
            votes = votes_of([run.leaders[index] for run in alone])
            tied = [choice for choice, count in votes.counts.items() if count == votes.top_two[0]]
            one_vote_each.append(sum(choice in correct for choice in tied) / max(len(tied), 1))
        return {
            "average_model": fmean(own),
            "best_model": max(own),
            "one_vote_each": fmean(one_vote_each),
            "pooled": pooled,
            "entropy": selected,
        }

    def full_votes(self, subset: Subset) -> list[StrategyRun]:
        """Return the pooled vote and entropy selection, on the ballots of each model's own vote."""
        graded, depth, temperature = self._graded, self._depth, self._temperature
        setups = [self._setup(kind(depth, temperature), subset) for kind in _FULL_VOTES]
        if setups[0] in self._runs:
            return [self._runs[setup] for setup in setups]
        runs = [self._runs.setdefault(setup, StrategyRun(graded, setup)) for setup in setups]
        rounds = (tuple(Order(self._models.index(model), depth, temperature) for model in subset),)
        for index, question in enumerate(graded.questions):
            ballots = tuple(chain.from_iterable(self._ballots[model][index] for model in subset))
            votes = Votes(self._models, ballots, rounds, graded.options[index])
            by_model = ((question.readings or {}).get(self._keys[model], {}) for model in subset)
            readings = [reading for own in by_model for reading in list(own.values())[:depth]]
            for run in runs:
                run.decide(run.setup.strategy, votes, readings)
        for run in runs:
            run.spent = sum((self._alone[m].spent for m in subset), Counter[str]()) + self._judging
            run.priced = all(self._alone[model].priced for model in subset)
        return runs

    def _subsets(self, train: Places) -> list[Subset]:
        """List every subset of the best six models, and those that leave out one or the worst."""
        ranked = self._ranked(train)
        sizes, best = range(2, len(ranked) + 1), ranked[:_MOST_FOR_ALL_SUBSETS]
        subsets = [
            *(subset for size in sizes for subset in combinations(best, size)),
            *(ranked[:size] for size in sizes),
            *combinations(ranked, max(len(ranked) - 1, 2)),
        ]
        ordered = {tuple(m for m in self._models if m in subset) for subset in subsets}
        return sorted(ordered, key=lambda s: (len(s), list(map(self._models.index, s))))

    def _cascades(self, train: Places) -> list[StrategyRun]:
        """Run each pair that ends in one of the best two models, and all the models.

        The cheapest is asked first. Without prices, the order is the one given.
        """
        priced = len(self._costs) == len(self._models)
        order = sorted(self._models, key=self._costs.__getitem__) if priced else self._models
        best = self._ranked(train)[:2]
        pairs = (pair for pair in combinations(order, 2) if pair[1] in best)
        cascade = Cascade(min(self._depth, _CASCADE_SAMPLES), self._temperature, Lead(3))
        return [self._run(cascade, models) for models in dict.fromkeys((*pairs, tuple(order)))]

    def _fitted(
        self, fit: Callable[[Places], dict[str, float]], kinds: Sequence[Callable[..., Strategy]]
    ) -> Iterator[StrategyRun]:
        """Score each question with weights from the other folds. The run keeps those from all."""
        graded, indexes = self._graded, list(self._graded.labelled)
        final, held_out = fit(graded.every), [(fit(train), test) for train, test in graded.folds]
        for kind in kinds:
            strategies: dict[int, Strategy] = {}
            for weights, test in held_out:
                own = kind(weights, temperature=self._temperature)
                strategies |= dict.fromkeys(at(indexes, test), own)
            setup = self._setup(kind(final, temperature=self._temperature), self._models)
            run = simulated(graded, setup, strategies=strategies)
            run.name = f"{type(setup.strategy).__name__}(fitted{run.name.rpartition('}')[2]}"
            run.spent += self._judging
            yield run

    def _shares(self, key: SampleKey) -> list[tuple[float, float]]:
        """Return the shares of each labelled question's samples that are right and wrong."""
        rows, shares = self._graded.rows(key), []
        for index, correct in self._graded.labelled.items():
            read = Counter(choice in correct for choice in rows[index] if choice != UNREADABLE)
            shares.append((read[True] / len(rows[index]), read[False] / len(rows[index])))
        return shares

    def _ranked(self, train: Places) -> list[str]:
        marks = {model: self._graded.marks(run.leaders) for model, run in self._alone.items()}
        return sorted(self._models, key=lambda model: -sum(at(marks[model], train)))

    def _run(self, strategy: Strategy, models: Subset) -> StrategyRun:
        if (setup := self._setup(strategy, models)) not in self._runs:
            self._runs[setup] = simulated(self._graded, setup)
            self._runs[setup].spent += self._judging
        return self._runs[setup]


def best_of_each_kind(runs: Sequence[StrategyRun], train: Places) -> list[StrategyRun]:
    """Keep the most accurate run of each strategy. The fewest samples win a tie."""
    ranked = sorted(runs, key=lambda run: (sum(at(run.scores, train)), -run.spent["samples"]))
    best = {run.name: run for run in ranked}.values()
    return [run for run in runs if run in best]
