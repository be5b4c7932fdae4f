"""Recommend the cheapest strategy that a comparison's evidence supports."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import Any, Literal

from votive.analysis.comparing.contenders import prompt_name
from votive.analysis.comparing.graded_recording import GradedRecording
from votive.analysis.comparing.metrics import Metrics
from votive.analysis.comparing.voter_code import voter_code
from votive.analysis.stats.intervals import Estimate, difference
from votive.recording.grading import UNREADABLE

Verdict = Literal["vote", "dont_vote", "unclear"]

_SIGNIFICANCE = 0.05
_NO_GAIN = 0.005
_SMALL_GAIN = 0.02
_LARGE_GAIN = 0.05
_SAME_ANSWER = 0.98
_USEFUL_AUROC = 0.7
_FEW_QUESTIONS = 30
_ENOUGH_QUESTIONS = 100


@dataclass(frozen=True)
class Recommendation:
    """Holds the `verdict`, its reasons as `text`, and the `code` that builds the Voter."""

    verdict: Verdict
    text: str
    code: str
    strategy: str
    """With `models` and `prompt`, this names the comparison row that `code` builds."""
    models: str
    prompt: str

    def is_row(self, row: Mapping[str, Any]) -> bool:
        """Check if a row of `Comparison.strategies` is the recommended one."""
        return all(row[key] == getattr(self, key) for key in ("strategy", "models", "prompt"))

    def __str__(self) -> str:
        return f"{self.text}\n\n{self.code}"


def recommend(
    graded: GradedRecording, ranked: Sequence[Metrics], single: Metrics
) -> Recommendation:
    """Recommend a vote only if it beats `single`, the best single sample."""
    votes = [metrics for metrics in ranked if metrics.run.votes]
    verdict: Verdict
    if not votes:
        verdict, chosen = "unclear", single
        text = "No vote could be tried. Record at least 5 samples of each question."
    elif all(pick == UNREADABLE for s in ranked for picks in s.run.picks for pick in picks):
        verdict, chosen = "unclear", single
        text = "No reply gave a readable answer. Check the answer type, and raise max_tokens."
    elif not graded.labelled:
        verdict, chosen, text = _without_labels(graded, votes, single)
    else:
        verdict, chosen, text = _with_labels(graded, votes, single)
    if (count := len(graded.labelled) or len(graded.ids)) < _FEW_QUESTIONS:
        text += (
            f" This rests on only {count} question{'s' * (count > 1)}; use {_ENOUGH_QUESTIONS} "
            "or more."
        )
    return Recommendation(
        verdict, text, voter_code(graded.recording, chosen.run), **chosen.identity(graded)
    )


def _with_labels(
    graded: GradedRecording, votes: Sequence[Metrics], single: Metrics
) -> tuple[Verdict, Metrics, str]:
    gains = {metrics: metrics.gain for metrics in votes if metrics.gain}
    # The best of many looks better than it is, so apply a Bonferroni correction.
    bar = NormalDist().inv_cdf(1 - _SIGNIFICANCE / max(len(votes), 2))
    proven = [s for s, gain in gains.items() if (gain.low + gain.high) / 2 > bar * gain.error]
    best = max(proven or votes, key=lambda s: (round(gains[s].value, 9), -_price(s)))
    gain = gains[best]
    if proven and gain.value > _NO_GAIN:
        chosen = min((s for s in proven if _is_as_good(s, best)), key=_price)
        text = (
            f"Vote. {_name(graded, chosen)} is right {fmean(chosen.scores):.1%} of the time, "
            f"against {fmean(single.scores):.1%} for {_name(graded, single)}: "
            f"{_points(gains[chosen])}, for {_times(chosen, single)}."
        )
        if chosen is not best:
            text += (
                f" {_name(graded, best)} reached {fmean(best.scores):.1%}, which is within the "
                "noise and costs more."
            )
        return "vote", chosen, text
    found = (
        f"The best vote, {_name(graded, best)}, gave {_points(gain)} for {_times(best, single)}."
    )
    use = f"Use {_name(graded, single)}, which is right {fmean(single.scores):.1%} of the time"
    # Too few questions show no gain whatever the truth, unless the vote hardly changes an answer.
    if gain.value <= _NO_GAIN and gain.high >= _LARGE_GAIN and single.agreement < _SAME_ANSWER:
        text = (
            f"Voting is not shown to pay. {found} These questions are too few to rule out a gain. "
            f"{use}, or label more of them."
        )
        return "unclear", single, text + _for_confidence(graded, votes, single)
    if gain.value <= _NO_GAIN or gain.high < _SMALL_GAIN:
        return (
            "dont_vote",
            single,
            f"Don't vote. {found} {use}.{_for_confidence(graded, votes, single)}",
        )
    needed = len(graded.labelled) * max(1.5, ((bar + 1) * gain.error / gain.value) ** 2)
    needed = max(needed, _ENOUGH_QUESTIONS)
    rounded = int(round(needed, 1 - int(math.log10(needed))))
    text = (
        f"Voting is not shown to pay. {found} As the best of {len(votes)} tried, that could "
        f"be chance. {use}, or settle it with about {rounded:,} labelled questions."
    )
    return "unclear", single, text + _for_confidence(graded, votes, single)


def _without_labels(
    graded: GradedRecording, votes: Sequence[Metrics], single: Metrics
) -> tuple[Verdict, Metrics, str]:
    changed = 1 - single.agreement
    found = (
        f"The largest vote changes the answer of {_name(graded, single)} {changed:.1%} of the "
        f"time, so it can gain at most {changed * 100:.1f} points"
    )
    if changed < _SMALL_GAIN:
        return "dont_vote", single, f"Don't vote. {found}. Use one sample."
    chosen = min((s for s in votes if s.agreement >= _SAME_ANSWER), key=_price, default=votes[0])
    text = (
        f"Voting may pay. {found}; only gold answers can show whether the changes are for the "
        f"better, so label 100 questions or more. If you vote, {_name(graded, chosen)} gives "
        f"the same answer on {chosen.agreement:.0%} of the questions, for "
        f"{_times(chosen, single)}."
    )
    return "unclear", chosen, text


def _for_confidence(graded: GradedRecording, votes: Sequence[Metrics], single: Metrics) -> str:
    """Name a vote whose confidence finds wrong answers, even though it adds no accuracy."""
    # Another model's confidence says nothing of the answers of the one that is recommended.
    own = [s for s in votes if s.run.models == single.run.models]
    enough = [s for s in own if min(s.scores.count(0), s.scores.count(1)) >= _FEW_QUESTIONS / 2]
    informative = [metrics for metrics in enough if (metrics.auroc or 0) >= _USEFUL_AUROC]
    if not informative:
        return ""
    cheapest = min(informative, key=_price)
    return (
        f" A vote can still tell you which answers to distrust: the confidence of "
        f"{_name(graded, cheapest)} has an AUROC of {cheapest.auroc:.2f}."
    )


def _is_as_good(metrics: Metrics, best: Metrics) -> bool:
    """Check if the gap to the best is within one standard error, or too small to matter."""
    gap = difference(best.scores, metrics.scores)
    return gap.value <= max(gap.error, _NO_GAIN)


def _price(metrics: Metrics) -> float:
    return metrics.tokens or metrics.mean("samples")


def _times(metrics: Metrics, single: Metrics) -> str:
    if metrics.tokens and single.tokens:
        return f"{metrics.tokens / single.tokens:.1f} times the tokens"
    return f"{metrics.mean('samples'):.1f} samples a question"


def _points(gain: Estimate) -> str:
    value, low, high = (f"{number * 100:+z.1f}" for number in gain)
    return f"{value} points (95% interval {low} to {high})"


def _name(graded: GradedRecording, metrics: Metrics) -> str:
    run = metrics.run
    name = run.name
    if len(run.models) < len(graded.recording.models):
        name += f" of {', '.join(run.models)}"
    if len({key.reasoning for key in graded.main_keys}) > 1:
        name += f" with the {prompt_name(run.reasoning)} prompt"
    return name
