"""Compare the accuracy, cost and calibration of strategies on one recording."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any

from votive.analysis.comparing import categories, tabulation
from votive.analysis.comparing.choosing import Contest, Metrics, measurer
from votive.analysis.comparing.notes import notes_on
from votive.analysis.comparing.recommendation import (
    Recommendation,
    name_of,
    recommend,
    recommended_voter,
)
from votive.analysis.comparing.search import LEAST_LABELS, searches_of
from votive.analysis.graded import GradedRecording, Places, checked_columns, folds_of
from votive.analysis.papers.diversity import best_of_n
from votive.analysis.runs import (
    Contender,
    StrategyRun,
    ThresholdN,
    distinct,
    given_contenders,
    one_sample,
    run_contender,
    simulated,
    usual_contenders,
    with_verifier,
)
from votive.analysis.tables import Table
from votive.answers.base import AnswerType
from votive.backends.prices import Price
from votive.storage.recording import Recording, as_recording
from votive.storage.replay_backend import NotRecordedError
from votive.strategies.base import Strategy
from votive.strategies.majority import MajorityVote
from votive.support.checks import check_number
from votive.support.files import FilePath
from votive.voter import Voter

_ROWS_SHOWN = {"subsets": 10, "categories": 40, "confusion": 10, "groups": 40}


@dataclass(frozen=True)
class Comparison:
    """Holds a row per strategy in `strategies`. docs/api/evaluation.md explains the rest."""

    strategies: Table
    reliability: Table
    recommendation: Recommendation
    questions: int
    labelled: int
    notes: list[str]
    """Warnings about anything that makes the figures less reliable."""
    recording: Recording = field(repr=False)
    """The questions that were compared."""
    coverage: Table = field(repr=False)
    subsets: Table = field(repr=False)
    categories: Table = field(repr=False)
    confusion: Table = field(repr=False)
    groups: Table = field(repr=False)
    answers: Table = field(repr=False)

    @property
    def tables(self) -> list[Table]:
        values = (getattr(self, each.name) for each in fields(self))
        return [table for table in values if isinstance(table, Table)]

    @property
    def summary_tables(self) -> list[Table]:
        """Return the tables for a terminal, with the long ones cut short."""
        tables = (getattr(self, name).first(count) for name, count in _ROWS_SHOWN.items())
        return [table for table in (*tables, self.strategies) if table.rows]

    def voter(self, evaluated: Voter) -> Voter:
        """Return the `evaluated` Voter with the recommended models, strategy and prompt style."""
        return recommended_voter(evaluated, self.recording, self.recommendation.setup)

    def __str__(self) -> str:
        notes = (f"Note: {note}" for note in self.notes)
        return "\n\n".join([*map(str, self.summary_tables), *notes, str(self.recommendation)])

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the recording, as JSON values."""
        advice = self.recommendation
        return {
            "questions": self.questions,
            "labelled": self.labelled,
            **{table.name: table.rows for table in self.tables},
            "notes": self.notes,
            "recommendation": {f.name: getattr(advice, f.name) for f in fields(advice) if f.repr},
        }


def compare(
    recording: Recording | FilePath,
    strategies: Sequence[Strategy] | None = None,
    *,
    seed: int | None = None,
    replace: bool = False,
    answer: AnswerType[Any] | None = None,
    models: Sequence[str] | None = None,
    prices: Mapping[str, Price] | None = None,
    by: str | Sequence[str] = (),
    max_error: float | None = None,
) -> Comparison:
    """Replay `strategies`, beside one sample and the best-of-N baselines. Nothing is spent.

    By default they are the usual ones that the recording has the samples for, and with several
    models also subsets, cascades, and routed and weighted votes.

    - `seed`, `replace`: as in `ReplayBackend`. With either, no ensembles are searched.
    - `models`: use only these. `prices`: by model name, in place of the recorded ones.
    - `by`: columns of the questions to group the figures by.
    - `max_error`: recommend the setup that answers the most under a promise of this error rate.
    """
    graded = graded_part(recording, answer, models, prices)
    recording = graded.recording
    if replace:
        graded.notes.append(
            "Samples were drawn with replacement, which understates the gain of a large vote."
        )
    if strategies is None:
        runs = usual_runs(graded, seed, replace)
    else:
        contenders = given_contenders(strategies, recording.models, recording.reasoning)
        runs = [run_contender(graded, contender, seed, replace) for contender in contenders]
    search = strategies is None and seed is None and not replace
    return summarise(graded, runs, search=search, by=by, max_error=max_error)


def graded_part(
    source: Recording | FilePath,
    answer: AnswerType[Any] | None,
    models: Sequence[str] | None,
    prices: Mapping[str, Price] | None,
) -> GradedRecording:
    recording = as_recording(source, answer).with_prices(prices or {})
    return GradedRecording.of_complete(
        recording if models is None else recording.only_models(models)
    )


def usual_runs(
    graded: GradedRecording,
    seed: int | None = None,
    replace: bool = False,
    threshold_n: ThresholdN = "drawn",
) -> list[StrategyRun]:
    """Run each default strategy for which every question has enough samples."""
    contenders = []
    for reasoning in dict.fromkeys(key.reasoning for key in graded.main_keys):
        keys = [key for key in graded.main_keys if key.reasoning == reasoning]
        depth = min(graded.depths[key] for key in keys)
        models = [key.model for key in keys]
        usual = usual_contenders(models, reasoning, depth, keys[0].temperature, threshold_n)
        verified = graded.recording.settings.get("verifier")
        contenders += with_verifier(usual, every=False) if verified else usual
    contenders += [
        Contender(MajorityVote(depth, key.temperature), (key.model,), key.reasoning)
        for key, depth in graded.depths.items()
        if depth > 1 and key.temperature
    ]
    runs = []
    for contender in distinct(contenders):
        with suppress(NotRecordedError):
            runs.append(run_contender(graded, contender, seed, replace))
    return runs


def check_max_error(max_error: float | None) -> None:
    if max_error is not None:
        check_number("max_error, a share such as 0.05,", max_error, most=1)


def summarise(
    graded: GradedRecording,
    runs: Sequence[StrategyRun],
    *,
    search: bool,
    by: str | Sequence[str] = (),
    max_error: float | None = None,
    with_best_of_n: bool = True,
) -> Comparison:
    """Add the baselines to `runs`, and with `search` more ensembles, and recommend one setup."""
    check_max_error(max_error)
    columns = checked_columns(by, list(graded.recording.examples.values()))
    ones, singles, single, extras = _baselines(graded, with_best_of_n)
    runs = [run for run in runs if run.verify or run.strategy != MajorityVote(1, 0)]
    folds, every = folds_of(graded), range(len(graded.labelled))
    searches = searches_of(graded, folds) if search else []
    measure, judging = measurer(graded, [*singles, *runs], single), _judging(graded, runs, search)

    @cache
    def measure_found(run: StrategyRun) -> Metrics:
        return measure(run.plus(judging))

    def screened(train: Places) -> list[Metrics]:
        return [measure_found(run) for each in searches for run in each.screened(train)]

    given = [run.contender for run in runs]
    found = [run for each in searches for run in each.listed() if run.contender not in given]
    measured = {run: measure(run) for run in ones}
    listed = [*(measured[run] for run in singles), *map(measure, runs), *map(measure_found, found)]
    baseline = measured[single]
    votes = [metrics for metrics in listed if metrics.run.votes]
    contest = Contest(votes, screened, baseline, list(measured.values()), folds)
    advice, chosen = recommend(graded, contest, max_error)
    best = [r for each in searches for r in each.best_of_each_kind(each.screened(every), every)]
    shown = list(dict.fromkeys([*listed, *map(measure_found, best), chosen]))
    if searches:
        shown.sort(key=lambda metrics: _place(graded, metrics.run))
    shown += map(measure, extras)
    notes = [*graded.notes, *notes_on(graded)]
    if searches and 0 < len(every) < LEAST_LABELS:
        notes.append(f"Subsets, cascades and fitted weights need {LEAST_LABELS} gold answers.")
    if searches and judging:
        notes.append(
            "For the setups that were not run live, the judge's cost is the mean of the others'."
        )
    return Comparison(
        strategies=tabulation.strategies_table(graded, shown, bool(best), max_error, advice),
        reliability=tabulation.reliability_table(graded, shown),
        recommendation=advice,
        questions=len(graded.ids),
        labelled=len(graded.labelled),
        notes=notes,
        recording=graded.recording,
        coverage=tabulation.coverage_table(graded, shown),
        subsets=tabulation.subsets_table([row for each in searches for row in each.rows()]),
        groups=tabulation.groups_table(graded, columns, chosen, baseline, name_of(graded, chosen)),
        **_by_question(graded, chosen, listed),
    )


def _baselines(
    graded: GradedRecording, with_best_of_n: bool
) -> tuple[list[StrategyRun], list[StrategyRun], StrategyRun, list[StrategyRun]]:
    """Return all the single samples, those to show, the best one, and the best-of-N runs."""
    gold = [question.correct for question in graded.questions]
    # The strongest single sample is the one to beat, at any temperature: else a vote would get
    # the credit for a better temperature. Without labels, that is simply the first.
    sampled = dict.fromkeys([*graded.main_keys, *graded.depths])
    ones = {key: one_sample(graded, key) for key in sampled}
    right = {key: sum(run.scores(gold)) for key, run in ones.items()}
    key, best = (max(keys, key=right.__getitem__) for keys in (graded.main_keys, ones))
    singles = [t for c, t in ones.items() if c in (*graded.main_keys, best) or not c.temperature]
    extras = best_of_n(graded, key) if with_best_of_n and graded.depths[key] > 1 else []
    return list(ones.values()), singles, ones[best], extras


def _judging(graded: GradedRecording, runs: Sequence[StrategyRun], search: bool) -> Counter[str]:
    """Return what a judge adds to a vote, on average. A simulation does not count it."""
    judged = search and graded.recording.judge_replies and len(graded.recording.models) > 1
    votes = [run for run in runs if judged and run.votes and not run.verify]
    total: Counter[str] = Counter()
    for run in votes:
        with suppress(NotRecordedError):
            extra = run.spent - simulated(graded, run.contender).spent
            if extra["requests"]:
                total.update({key: extra[key] / len(votes) for key in extra if key != "samples"})
    return total


def _place(graded: GradedRecording, run: StrategyRun) -> tuple[bool, int, float]:
    """Sort each model's own setups together, before the ensembles, and by their samples."""
    models = graded.recording.models
    group = len(models) if len(run.models) > 1 else models.index(run.models[0])
    return run.reasoning != graded.recording.reasoning, group, run.spent["samples"]


def _by_question(
    graded: GradedRecording, chosen: Metrics, listed: Sequence[Metrics]
) -> dict[str, Table]:
    """Build the tables that need one answer to each question."""
    run, setup, vote = chosen.run, name_of(graded, chosen), None
    if not run.confidences:
        # Its row is the mean over all the samples, and its confidence would tell nothing.
        run, setup = simulated(graded, run.contender), f"{setup} (the first)"
        own = (m.run for m in listed if m.run.votes and m.run.models == run.models)
        alike = (each for each in own if each.reasoning == run.reasoning)
        vote = max(alike, key=lambda each: each.spent["samples"], default=None)
    labels = categories.labels_of(graded, [picks[0] for picks in run.picks])
    return {
        "categories": categories.categories_table(labels, setup),
        "confusion": categories.confusion_table(labels),
        "answers": tabulation.answers_table(graded, run, setup, vote),
    }
