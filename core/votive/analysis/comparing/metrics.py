"""A trial's figures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from votive.analysis.comparing.contenders import prompt_name
from votive.analysis.comparing.graded_recording import Study
from votive.analysis.comparing.strategy_runs import Trial
from votive.analysis.stats import intervals
from votive.analysis.stats.intervals import Estimate


@dataclass(frozen=True, eq=False)
class Standing:
    """`scores` and `confidences` run over the labelled questions."""

    trial: Trial
    scores: list[float]
    confidences: list[float]
    gain: Estimate | None
    agreement: float
    """How often it gives the answer of the largest vote."""

    def mean(self, *spent: str) -> float:
        return sum(self.trial.spent[key] for key in spent) / len(self.trial.picks)

    @property
    def tokens(self) -> float:
        return self.mean("input_tokens", "output_tokens")

    @property
    def auroc(self) -> float | None:
        return intervals.auroc(self.confidences, self.scores) if self.confidences else None

    def identity(self, study: Study) -> dict[str, Any]:
        models = self.trial.models
        together = 1 < len(models) == len(study.recording.models)
        return {
            "strategy": self.trial.name,
            "models": "all" if together else ", ".join(models),
            "prompt": prompt_name(self.trial.reasoning),
        }

    def row(self, study: Study) -> dict[str, Any]:
        unknown = [f"{key}{end}" for key in ("accuracy", "gain") for end in ("", "_low", "_high")]
        calibrated = self.confidences and intervals.calibration_error(self.confidences, self.scores)
        return {
            **self.identity(study),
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


def standings(study: Study, trials: Sequence[Trial], baseline: Trial) -> list[Standing]:
    gold = [graded.correct for graded in study.graded]
    base = baseline.scores(gold)
    largest = max(
        (trial for trial in trials if trial.strategy is not None),
        key=lambda trial: (trial.reasoning == baseline.reasoning, trial.spent["samples"]),
    )
    ranked = []
    for trial in trials:
        scores = trial.scores(gold)
        ranked.append(
            Standing(
                trial,
                scores,
                [trial.confidences[i] for i in study.labelled] if trial.confidences else [],
                intervals.difference(scores, base) if scores and trial is not baseline else None,
                fmean(trial.scores(largest.picks)),
            )
        )
    return ranked
