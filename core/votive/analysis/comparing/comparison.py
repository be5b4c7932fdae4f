"""Compare the accuracy, cost and calibration of strategies on one recording."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any

from votive.analysis.comparing import tabulation
from votive.analysis.comparing.choosing import Contest
from votive.analysis.comparing.notes import notes_on
from votive.analysis.comparing.recommendation import Recommendation, recommend, recommended_voter
from votive.analysis.graded import GradedRecording, checked_columns
from votive.analysis.papers.diversity import best_of_n
from votive.analysis.runs import StrategyRun, given_contenders, run_contender, simulated, usual_runs
from votive.analysis.search import LEAST_LABELS, best_of_each_kind, searches_of
from votive.analysis.tables import Table
from votive.answers.base import AnswerType
from votive.backends.base import Price
from votive.storage.recording import Recording, as_recording
from votive.storage.replay_backend import NotRecordedError
from votive.strategies.base import Strategy
from votive.strategies.standard import MajorityVote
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
        return [table for table in vars(self).values() if isinstance(table, Table)]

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
    if replace:
        graded.notes.append(
            "Samples were drawn with replacement, which understates the gain of a large vote."
        )
    if strategies is None:
        runs = usual_runs(graded, seed, replace)
    else:
        contenders = given_contenders(
            strategies, graded.recording.models, graded.recording.reasoning
        )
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
    columns = checked_columns(by, graded.examples)
    runs = [run for run in runs if run.setup.verify or run.setup.strategy != MajorityVote(1, 0)]
    judging = _judging(graded, runs) if search else None
    searches = list(searches_of(graded, judging)) if search else []
    contest = Contest(graded, runs, searches)
    advice, chosen = recommend(contest, max_error)
    screened = (each.screened(graded.every) for each in searches)
    best = [run for found in screened for run in best_of_each_kind(found, graded.every)]
    shown = list(dict.fromkeys([*contest.listed, *best, chosen]))
    if searches:
        shown.sort(key=_place)
    key = max(graded.main_keys, key=lambda key: sum(contest.singles[key].scores))
    if with_best_of_n and graded.depths[key] > 1:
        shown += best_of_n(graded, key)
    notes = [*graded.notes, *notes_on(graded)]
    if searches and 0 < len(graded.labelled) < LEAST_LABELS:
        notes.append(f"Subsets, cascades and fitted weights need {LEAST_LABELS} gold answers.")
    if searches and judging:
        notes.append(
            "For the setups that were not run live, the judge's cost is the mean of the others'."
        )
    return Comparison(
        strategies=tabulation.strategies_table(contest, shown, bool(best), max_error, advice),
        reliability=tabulation.reliability_table(shown),
        recommendation=advice,
        questions=len(graded.ids),
        labelled=len(graded.labelled),
        notes=notes,
        recording=graded.recording,
        coverage=tabulation.coverage_table(shown),
        subsets=tabulation.subsets_table([row for each in searches for row in each.rows()]),
        groups=tabulation.groups_table(contest, chosen, columns),
        **tabulation.tables_by_question(contest, chosen),
    )


def _judging(graded: GradedRecording, runs: Sequence[StrategyRun]) -> Counter[str]:
    """Return what a judge adds to a vote, on average. A simulation does not count it."""
    judged = graded.recording.judge_replies and len(graded.recording.models) > 1
    votes = [run for run in runs if judged and run.setup.votes and not run.setup.verify]
    total: Counter[str] = Counter()
    for run in votes:
        with suppress(NotRecordedError):
            extra = run.spent - simulated(graded, run.setup).spent
            if extra["requests"]:
                total.update({key: extra[key] / len(votes) for key in extra if key != "samples"})
    return total


def _place(run: StrategyRun) -> tuple[bool, int, float]:
    """Sort each model's own setups together, before the ensembles, and by their samples."""
    recording, models = run.graded.recording, run.setup.models
    group = len(recording.models) if len(models) > 1 else recording.models.index(models[0])
    return run.setup.reasoning != recording.reasoning, group, run.spent["samples"]
