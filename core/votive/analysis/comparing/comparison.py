"""Compare the accuracy, cost and calibration of strategies on one recording."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from votive.analysis.comparing.best_of_n import best_of_n
from votive.analysis.comparing.contenders import (
    Contender,
    distinct,
    given_contenders,
    usual_contenders,
)
from votive.analysis.comparing.graded_recording import GradedRecording
from votive.analysis.comparing.metrics import Metrics, measure
from votive.analysis.comparing.notes import notes_on
from votive.analysis.comparing.recommendation import Recommendation, recommend
from votive.analysis.comparing.strategy_runs import StrategyRun, one_sample, replayed
from votive.analysis.stats import intervals
from votive.analysis.stats.tables import Column, Table
from votive.answers.base import AnswerType
from votive.recording.contents import FilePath
from votive.recording.recording import Recording, as_recording
from votive.recording.replay_backend import NotRecordedError
from votive.strategies.base import Strategy
from votive.strategies.majority import MajorityVote


@dataclass(frozen=True)
class Comparison:
    """Holds a row per strategy in `strategies`, and accuracy by confidence in `reliability`."""

    strategies: Table
    reliability: Table
    recommendation: Recommendation
    questions: int
    labelled: int
    notes: list[str]
    """Warnings about anything that makes the figures less reliable."""
    recording: Recording = field(repr=False)
    """The questions that were compared."""

    @property
    def tables(self) -> list[Table]:
        return [self.strategies, self.reliability]

    def __str__(self) -> str:
        notes = (f"Note: {note}" for note in self.notes)
        return "\n\n".join([str(self.strategies), *notes, str(self.recommendation)])

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the recording, as JSON values."""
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
    graded = GradedRecording.of_complete(as_recording(recording, answer))
    if replace:
        graded.notes.append(
            "Samples were drawn with replacement, which understates the gain of a large vote."
        )
    if strategies is not None:
        contenders = given_contenders(
            strategies, graded.recording.models, graded.recording.reasoning
        )
        return compare_contenders(graded, contenders, seed, replace)
    runs = usual_runs(graded, lambda contender: replayed(graded, contender, seed, replace))
    return summarise(graded, runs, with_best_of_n=True)


def compare_contenders(
    graded: GradedRecording,
    contenders: Sequence[Contender],
    seed: int | None = None,
    replace: bool = False,
) -> Comparison:
    runs = [replayed(graded, contender, seed, replace) for contender in contenders]
    return summarise(graded, runs, with_best_of_n=True)


def usual_runs(
    graded: GradedRecording, run_contender: Callable[[Contender], StrategyRun]
) -> list[StrategyRun]:
    """Run each default strategy for which every question has enough samples."""
    contenders = []
    for reasoning in dict.fromkeys(key.reasoning for key in graded.main_keys):
        keys = [key for key in graded.main_keys if key.reasoning == reasoning]
        depth = min(graded.depths[key] for key in keys)
        models = [key.model for key in keys]
        contenders += usual_contenders(models, reasoning, depth, keys[0].temperature)
    contenders += [
        Contender(MajorityVote(depth, key.temperature), (key.model,), key.reasoning)
        for key, depth in graded.depths.items()
        if depth > 1 and key.temperature
    ]
    runs = []
    for contender in distinct(contenders):
        with suppress(NotRecordedError):
            runs.append(run_contender(contender))
    return runs


def summarise(
    graded: GradedRecording, runs: Sequence[StrategyRun], *, with_best_of_n: bool
) -> Comparison:
    gold = [question.correct for question in graded.questions]
    # The strongest single sample is the one to beat, at any temperature: else a vote would get
    # the credit for a better temperature. Without labels, that is simply the first.
    sampled = dict.fromkeys([*graded.main_keys, *graded.depths])
    ones = {key: one_sample(graded, key) for key in sampled}
    right = {key: sum(run.scores(gold)) for key, run in ones.items()}
    key, best = (max(keys, key=right.__getitem__) for keys in (graded.main_keys, ones))
    singles = [t for c, t in ones.items() if c in (*graded.main_keys, best) or not c.temperature]
    runs = [run for run in runs if run.strategy != MajorityVote(1, 0)]
    extras = best_of_n(graded, key) if with_best_of_n and graded.depths[key] > 1 else []
    ranked = measure(graded, [*singles, *runs, *extras], ones[best])
    return Comparison(
        strategies=_strategies(graded, ranked),
        reliability=_reliability(graded, ranked),
        recommendation=recommend(graded, ranked, next(s for s in ranked if s.run is ones[best])),
        questions=len(graded.ids),
        labelled=len(graded.labelled),
        notes=[*graded.notes, *notes_on(graded)],
        recording=graded.recording,
    )


def _strategies(graded: GradedRecording, ranked: Sequence[Metrics]) -> Table:
    models, prompts = graded.recording.models, {s.run.reasoning for s in ranked}
    columns = [Column("strategy", "strategy", "text")]
    columns += [Column("models", "model", "text")] * (len(models) > 1)
    columns += [Column("prompt", "prompt", "text")] * (len(prompts) > 1)
    if graded.labelled:
        columns += [
            Column("accuracy", "accuracy", "percent"),
            Column("gain", "gain", "points", missing="baseline"),
        ]
        several = sum(not s.run.votes and s.run.strategy is not None for s in ranked) > 1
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
    return Table("strategies", "Strategies", columns, [s.row(graded) for s in ranked], note)


def _reliability(graded: GradedRecording, ranked: Sequence[Metrics]) -> Table:
    rows = [
        {**s.identity(graded), "confidence": stated, "accuracy": real, "questions": count}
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
