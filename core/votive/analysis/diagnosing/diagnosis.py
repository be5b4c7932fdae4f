"""Explain why voting helps on a recording, or why it does not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import pstdev
from typing import TYPE_CHECKING, Any

from votive.analysis.comparing.comparison import Comparison, graded_part, summarise, usual_runs
from votive.analysis.comparing.contenders import ThresholdN
from votive.analysis.comparing.graded_recording import GradedRecording
from votive.analysis.comparing.recommendation import Recommendation
from votive.analysis.diagnosing.disagreements import split_questions
from votive.analysis.diagnosing.model_pairs import model_pairs
from votive.analysis.diagnosing.temperatures import temperature_tables
from votive.analysis.stats.tables import EMPTY, Column, Table
from votive.answers.base import AnswerType
from votive.backends.prices import Price
from votive.errors import ConfigError
from votive.storage.contents import FilePath
from votive.storage.recording import Recording, as_recording
from votive.support.checks import require_extra

if TYPE_CHECKING:
    from votive.analysis.diagnosing.sampling import SampleStatistics

_TEMPERATURE = Column("temperature", "temperature", "text")
_SAMPLES = Column("samples", "samples", "count")
_ACCURACY = Column("accuracy", "accuracy", "percent")


@dataclass(frozen=True)
class Diagnosis:
    """Holds the tables of a diagnosis. docs/evaluation.md explains each one."""

    dependency: Table
    certainty: Table
    by_samples: Table
    directions: Table
    by_entropy: Table
    splits: Table
    comparison: Comparison
    dependency_by_samples: Table = EMPTY
    model_pairs: Table = EMPTY
    adaptive: Table = EMPTY
    by_start: Table = EMPTY
    by_difficulty: Table = EMPTY

    @property
    def recommendation(self) -> Recommendation:
        return self.comparison.recommendation

    @property
    def tables(self) -> list[Table]:
        own = [table for table in vars(self).values() if isinstance(table, Table)]
        return [*own, *self.comparison.tables]

    @property
    def summary_tables(self) -> list[Table]:
        """Return the tables for a terminal, without `splits` and `by_start`, which are long."""
        tables = (
            self.dependency,
            self.dependency_by_samples,
            self.certainty,
            self.by_samples,
            self.directions,
            self.adaptive,
            self.by_difficulty,
            self.by_entropy,
            self.model_pairs,
        )
        return [table for table in tables if table.rows]

    def __str__(self) -> str:
        return "\n\n".join(map(str, [*self.summary_tables, self.comparison]))

    def to_dict(self) -> dict[str, Any]:
        """Return all tables and the recommendation as JSON values."""
        return self.comparison.to_dict() | {table.name: table.rows for table in self.tables}


def diagnose(
    source: Recording | Comparison | FilePath,
    *,
    answer: AnswerType[Any] | None = None,
    models: Sequence[str] | None = None,
    prices: Mapping[str, Price] | None = None,
    by: str | Sequence[str] = (),
    max_error: float | None = None,
    threshold_n: ThresholdN = "drawn",
) -> Diagnosis:
    """Analyse a recording. Nothing is spent.

    Given a Comparison, it analyses those questions and keeps that recommendation. Otherwise it
    compares the usual strategies, with `models`, `prices`, `by` and `max_error` as in `compare`.
    `threshold_n` is that of the adaptive strategies.
    """
    require_extra("eval", "diagnose", "numpy")
    from votive.analysis.diagnosing.sampling import SampleStatistics

    if not isinstance(source, Comparison):
        graded = graded_part(source, answer, models, prices)
        runs = usual_runs(graded, threshold_n=threshold_n)
        comparison = summarise(
            graded, runs, search=True, by=by, max_error=max_error, with_best_of_n=False
        )
    elif models is None and not prices and not by and max_error is None:
        graded, comparison = GradedRecording(as_recording(source.recording, answer)), source
    else:
        raise ConfigError(
            "A Comparison has its models, prices, groups and max_error already. To change them, "
            "give diagnose its `recording`."
        )
    columns = list(dict.fromkeys(row["column"] for row in comparison.groups.rows))
    all_stats = [SampleStatistics(graded, key) for key in graded.depths]
    main = [stats for stats in all_stats if stats.key in graded.main_keys]
    names = [Column("model", "model", "text")] * (len(graded.recording.models) > 1)
    names += [Column("prompt", "prompt", "text")] * (len({r.key.reasoning for r in all_stats}) > 1)
    return Diagnosis(
        dependency=_dependency(graded, names, all_stats),
        certainty=_certainty(names, main, all_stats),
        by_samples=_by_samples(names, all_stats),
        directions=_directions(names, main, threshold_n),
        by_entropy=Table(
            "by_entropy",
            "Accuracy by entropy",
            [
                *names,
                Column("entropy", "entropy", "text"),
                Column("questions", "questions", "count"),
                _ACCURACY,
            ],
            [row for stats in main for row in stats.by_entropy()],
            "EntropySelection assumes that a model's vote is right more often at low entropy.",
        ),
        splits=split_questions(graded),
        comparison=comparison,
        dependency_by_samples=_dependency_by_samples(names, main),
        model_pairs=model_pairs(graded, main),
        **temperature_tables(graded, names, columns, threshold_n),
    )


def _dependency(
    graded: GradedRecording, names: list[Column], all_stats: Sequence[SampleStatistics]
) -> Table:
    note = (
        "The gain of a majority vote over one sample, in points, falls as NMI or rho rises, and "
        "is zero at rho = 1. NMI needs no gold answers."
    )
    if not all(graded.options):
        note += " It suits multiple choice: with open answers, as here, it runs high regardless."
    columns = [
        *names,
        _TEMPERATURE,
        _SAMPLES,
        Column("one_sample", "one sample", "percent"),
        Column("vote", "vote", "percent"),
        Column("gain", "gain", "points"),
        Column("nmi", "NMI", missing="undefined"),
        *[Column("rho", "rho", missing="undefined")] * bool(graded.labelled),
    ]
    rows = [stats.dependency() for stats in all_stats]
    return Table("dependency", "Gain and dependency", columns, rows, note)


def _dependency_by_samples(names: list[Column], main: Sequence[SampleStatistics]) -> Table:
    columns = [*names, _SAMPLES, Column("nmi", "NMI", missing="undefined"), Column("rho", "rho")]
    rows = [row for stats in main for row in stats.dependency_by_samples()]
    note = "Where the figures stop moving, there are enough samples to judge a model by them."
    return Table("dependency_by_samples", "Dependency by sample count", columns, rows, note)


def _certainty(
    names: list[Column], main: Sequence[SampleStatistics], all_stats: Sequence[SampleStatistics]
) -> Table:
    rows = []
    for stats in main:
        siblings = [other for other in all_stats if other.key[::2] == stats.key[::2]]
        siblings = [other for other in siblings if other.depth > 1] or siblings
        depth = min(other.depth for other in siblings)
        known = [value for other in siblings if (value := other.accuracy(depth)) is not None]
        spread = pstdev(known) if len(known) > 1 else None
        variance = spread and spread**2
        rows.append(
            stats.certainty() | {"temperature_sd": spread, "temperature_variance": variance}
        )
    columns = [
        *names,
        Column("unreadable", "unreadable", "percent"),
        Column("entropy", "mean entropy"),
        Column("margin", "mean margin"),
        Column("entropy_auroc", "entropy's AUROC"),
        Column("converges_at", "converges at", "count"),
        Column("temperature_sd", "SD over temperatures", "percent"),
    ]
    note = (
        "The less sure a model, the more it gains from adapting the temperature. An AUROC above "
        "0.5 says that lower entropy goes with right answers. A vote has converged once five more "
        "samples leave its accuracy as it was."
    )
    return Table("certainty", "How sure each model is", columns, rows, note)


def _by_samples(names: list[Column], all_stats: Sequence[SampleStatistics]) -> Table:
    columns = [
        *names,
        _TEMPERATURE,
        _SAMPLES,
        _ACCURACY,
        Column("same_winner", "final winner leads", "percent"),
        Column("in_top_two", "is in the top two", "percent"),
    ]
    rows = [row for stats in all_stats for row in stats.by_samples()]
    note = "The last two columns compare the first N samples with the vote of all of them."
    return Table("by_samples", "By temperature and sample count", columns, rows, note)


def _directions(
    names: list[Column], main: Sequence[SampleStatistics], threshold_n: ThresholdN
) -> Table:
    columns = [
        *names,
        Column("sampling", "temperature", "text"),
        *(Column(key, key, "percent") for key in ("warmed", "held", "cooled")),
        Column("dead_zone", "ends in the dead zone", "percent"),
    ]
    note = (
        "Shares of the questions. For a fixed temperature, the move that the first five samples "
        "call for; for an adaptive one, where it ended against where it began."
    )
    rows = [row for stats in main for row in stats.directions(threshold_n)]
    return Table("directions", "Directions of temperature change", columns, rows, note)
