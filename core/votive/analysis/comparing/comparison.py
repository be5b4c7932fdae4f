"""Strategies side by side on one recording: accuracy, cost and calibration."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from votive.analysis.comparing.best_of_n import best_of_n
from votive.analysis.comparing.contenders import Entry, distinct, given_entries, usual_entries
from votive.analysis.comparing.graded_recording import Study
from votive.analysis.comparing.metrics import Standing, standings
from votive.analysis.comparing.notes import cautions
from votive.analysis.comparing.recommendation import Recommendation, recommend
from votive.analysis.comparing.strategy_runs import Trial, one_sample, replayed
from votive.analysis.stats import intervals
from votive.analysis.stats.tables import Column, Table
from votive.answers.base import AnswerType
from votive.recording.recording import FilePath, Recording, as_recording
from votive.recording.replay_backend import NotRecordedError
from votive.strategies.base import Strategy
from votive.strategies.majority import MajorityVote


@dataclass(frozen=True)
class Comparison:
    """`strategies` has a row for each strategy, and `reliability` its accuracy by confidence."""

    strategies: Table
    reliability: Table
    recommendation: Recommendation
    questions: int
    labelled: int
    notes: list[str]
    """What weakens the figures."""
    recording: Recording = field(repr=False)
    """The questions that were compared."""

    @property
    def tables(self) -> list[Table]:
        return [self.strategies, self.reliability]

    def __str__(self) -> str:
        notes = (f"Note: {note}" for note in self.notes)
        return "\n\n".join([str(self.strategies), *notes, str(self.recommendation)])

    def to_dict(self) -> dict[str, Any]:
        """Everything but the recording, ready for JSON."""
        return {
            "questions": self.questions,
            "labelled": self.labelled,
            **{table.name: table.rows for table in self.tables},
            "notes": self.notes,
            "recommendation": asdict(self.recommendation),
        }


def compare(
    recording: Recording | FilePath,
    strategies: Sequence[Strategy] | None = None,
    *,
    seed: int | None = None,
    replace: bool = False,
    answer: AnswerType[Any] | None = None,
) -> Comparison:
    """Replay `strategies` through the real Voter, beside one sample and the best-of-N baselines.

    By default they are the usual ones that the recording has the samples for. `seed` and `replace`
    are those of `ReplayBackend`. Nothing is spent.
    """
    study = Study.of_complete(as_recording(recording, answer))
    if replace:
        study.notes.append(
            "Samples were drawn with replacement, which understates the gain of a large vote."
        )
    if strategies is not None:
        entries = given_entries(strategies, study.recording.models, study.recording.reasoning)
        return compare_entries(study, entries, seed, replace)
    trials = usual_trials(study, lambda entry: replayed(study, entry, seed, replace))
    return summarise(study, trials, with_best_of_n=True)


def compare_entries(
    study: Study, entries: Sequence[Entry], seed: int | None = None, replace: bool = False
) -> Comparison:
    trials = [replayed(study, entry, seed, replace) for entry in entries]
    return summarise(study, trials, with_best_of_n=True)


def usual_trials(study: Study, run: Callable[[Entry], Trial]) -> list[Trial]:
    """Those of the usual strategies for which every question has its samples."""
    entries = []
    for reasoning in dict.fromkeys(cell.reasoning for cell in study.main_cells):
        cells = [cell for cell in study.main_cells if cell.reasoning == reasoning]
        depth = min(study.depths[cell] for cell in cells)
        models = [cell.model for cell in cells]
        entries += usual_entries(models, reasoning, depth, cells[0].temperature)
    entries += [
        Entry(MajorityVote(depth, cell.temperature), (cell.model,), cell.reasoning)
        for cell, depth in study.depths.items()
        if depth > 1 and cell.temperature
    ]
    trials = []
    for entry in distinct(entries):
        with suppress(NotRecordedError):
            trials.append(run(entry))
    return trials


def summarise(study: Study, trials: Sequence[Trial], *, with_best_of_n: bool) -> Comparison:
    gold = [graded.correct for graded in study.graded]
    # The strongest single sample is the one to beat, at any temperature: else a vote would get
    # the credit for a better temperature. Without labels, that is simply the first.
    sampled = dict.fromkeys([*study.main_cells, *study.depths])
    ones = {cell: one_sample(study, cell) for cell in sampled}
    right = {cell: sum(trial.scores(gold)) for cell, trial in ones.items()}
    cell, best = (max(cells, key=right.__getitem__) for cells in (study.main_cells, ones))
    singles = [t for c, t in ones.items() if c in (*study.main_cells, best) or not c.temperature]
    trials = [trial for trial in trials if trial.strategy != MajorityVote(1, 0)]
    extras = best_of_n(study, cell) if with_best_of_n and study.depths[cell] > 1 else []
    ranked = standings(study, [*singles, *trials, *extras], ones[best])
    return Comparison(
        strategies=_strategies(study, ranked),
        reliability=_reliability(study, ranked),
        recommendation=recommend(study, ranked, next(s for s in ranked if s.trial is ones[best])),
        questions=len(study.ids),
        labelled=len(study.labelled),
        notes=[*study.notes, *cautions(study)],
        recording=study.recording,
    )


def _strategies(study: Study, ranked: Sequence[Standing]) -> Table:
    models, prompts = study.recording.models, {s.trial.reasoning for s in ranked}
    columns = [Column("strategy", "strategy", "text")]
    columns += [Column("models", "model", "text")] * (len(models) > 1)
    columns += [Column("prompt", "prompt", "text")] * (len(prompts) > 1)
    if study.labelled:
        columns += [
            Column("accuracy", "accuracy", "percent"),
            Column("gain", "gain", "points", missing="baseline"),
        ]
        several = sum(not s.trial.votes and s.trial.strategy is not None for s in ranked) > 1
        note = (
            f"Gain is in points over {'the best single sample' if several else 'one sample'}"
            ", paired by question. Intervals are 95%. Costs are per question. ECE is how far the "
            "uncalibrated confidence lies from the accuracy (0 is best); AUROC is how well it "
            "tells right answers from wrong (1 is best, 0.5 is chance)."
        )
    else:
        columns += [Column("agreement", "same answer as the largest vote", "percent")]
        note = "There are no gold answers, so accuracy is unknown. Costs are per question."
    columns += [
        Column("samples", "samples", "count"),
        Column("tokens", "tokens", "count"),
        Column("cost", "cost", "text"),
        Column("ece", "ECE"),
        Column("auroc", "AUROC"),
    ]
    return Table("strategies", "Strategies", columns, [s.row(study) for s in ranked], note)


def _reliability(study: Study, ranked: Sequence[Standing]) -> Table:
    rows = [
        {**s.identity(study), "confidence": stated, "accuracy": real, "questions": count}
        for s in ranked
        if s.confidences
        for stated, real, count in intervals.reliability(s.confidences, s.scores)
    ]
    columns = [
        Column("strategy", "strategy", "text"),
        Column("confidence", "confidence", "percent"),
        Column("accuracy", "accuracy", "percent"),
        Column("questions", "questions", "count"),
    ]
    return Table("reliability", "Accuracy by confidence", columns, rows)
