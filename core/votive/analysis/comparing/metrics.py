"""Compute the accuracy, cost and calibration of strategy runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
    def cost(self) -> float | None:
        """Return the dollars per question, or None if a price is unknown."""
        return self.mean("cost") if self.run.priced else None

    @property
    def auroc(self) -> float | None:
        return intervals.auroc(self.confidences, self.scores) if self.confidences else None

    def identity(self, graded: GradedRecording) -> dict[str, Any]:
        models = self.run.models
        together = len(models) > 1 and list(models) == graded.recording.models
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
            "cost": self.cost and float(f"{self.cost:.6g}"),
            "ece": calibrated if self.confidences else None,
            "auroc": self.auroc,
        }


def measurer(
    graded: GradedRecording, runs: Sequence[StrategyRun], baseline: StrategyRun
) -> Callable[[StrategyRun], Metrics]:
    """Return a function that measures a run against `baseline` and the largest of `runs`."""
    gold = [question.correct for question in graded.questions]
    base = baseline.scores(gold)
    largest = max(runs, key=lambda run: (run.reasoning == baseline.reasoning, run.spent["samples"]))

    def measure(run: StrategyRun) -> Metrics:
        scores = run.scores(gold)
        return Metrics(
            run,
            scores,
            [run.confidences[i] for i in graded.labelled] if run.confidences else [],
            intervals.difference(scores, base) if scores and run is not baseline else None,
            fmean(run.scores(largest.picks)),
        )

    return measure
