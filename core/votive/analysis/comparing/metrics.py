"""Compute the accuracy, cost and calibration of strategy runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from votive.analysis.comparing.contenders import prompt_name
from votive.analysis.comparing.graded_recording import GradedRecording
from votive.analysis.comparing.strategy_runs import StrategyRun
from votive.analysis.stats import intervals
from votive.analysis.stats.intervals import Estimate


@dataclass(frozen=True, eq=False)
class Metrics:
    """Holds one run's metrics. `scores` and `confidences` cover the labelled questions only."""

    run: StrategyRun
    scores: list[float]
    confidences: list[float]
    gain: Estimate | None
    agreement: float
    """The share of questions on which the run agrees with the largest vote."""

    def mean(self, *spent: str) -> float:
        return sum(self.run.spent[key] for key in spent) / len(self.run.picks)

    @property
    def tokens(self) -> float:
        return self.mean("input_tokens", "output_tokens")

    @property
    def auroc(self) -> float | None:
        return intervals.auroc(self.confidences, self.scores) if self.confidences else None

    def identity(self, graded: GradedRecording) -> dict[str, Any]:
        models = self.run.models
        together = 1 < len(models) == len(graded.recording.models)
        return {
            "strategy": self.run.name,
            "models": "all" if together else ", ".join(models),
            "prompt": prompt_name(self.run.reasoning),
        }

    def row(self, graded: GradedRecording) -> dict[str, Any]:
        unknown = [f"{key}{end}" for key in ("accuracy", "gain") for end in ("", "_low", "_high")]
        calibrated = self.confidences and intervals.calibration_error(self.confidences, self.scores)
        return {
            **self.identity(graded),
            **dict.fromkeys(unknown),
            **(intervals.share(self.scores).fields("accuracy") if self.scores else {}),
            **(self.gain.fields("gain") if self.gain else {}),
            "agreement": self.agreement,
            "samples": self.mean("samples"),
            "requests": self.mean("requests"),
            "tokens": self.tokens or None,
            "input_tokens": self.mean("input_tokens"),
            "output_tokens": self.mean("output_tokens"),
            "cost": float(f"{self.mean('cost'):.4g}") or None,
            "ece": calibrated if self.confidences else None,
            "auroc": self.auroc,
        }


def measure(
    graded: GradedRecording, runs: Sequence[StrategyRun], baseline: StrategyRun
) -> list[Metrics]:
    gold = [question.correct for question in graded.questions]
    base = baseline.scores(gold)
    largest = max(
        (run for run in runs if run.strategy is not None),
        key=lambda run: (run.reasoning == baseline.reasoning, run.spent["samples"]),
    )
    ranked = []
    for run in runs:
        scores = run.scores(gold)
        ranked.append(
            Metrics(
                run,
                scores,
                [run.confidences[i] for i in graded.labelled] if run.confidences else [],
                intervals.difference(scores, base) if scores and run is not baseline else None,
                fmean(run.scores(largest.picks)),
            )
        )
    return ranked
