"""From a comparison to advice: the cheapest way of answering that the evidence supports."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import Any, Literal

from votive.analysis.comparing.contenders import prompt_name
from votive.analysis.comparing.graded_recording import Study
from votive.analysis.comparing.metrics import Standing
from votive.analysis.comparing.voter_code import voter_code
from votive.analysis.stats.intervals import Estimate, difference
from votive.recording.grading import UNREADABLE

Verdict = Literal["vote", "dont_vote", "unclear"]

_FALSE_ALARMS = 0.05
_NO_GAIN = 0.005
_SMALL_GAIN = 0.02
_LARGE_GAIN = 0.05
_SAME_ANSWER = 0.98
_TELLING_AUROC = 0.7
_FEW_QUESTIONS = 30
_ENOUGH_QUESTIONS = 100


@dataclass(frozen=True)
class Recommendation:
    """`text` gives the `verdict` and its grounds in plain words, and `code` builds the Voter."""

    verdict: Verdict
    text: str
    code: str
    strategy: str
    """The row of the comparison that `code` stands for, with `models` and `prompt`."""
    models: str
    prompt: str

    def is_row(self, row: Mapping[str, Any]) -> bool:
        """Whether this row of `Comparison.strategies` is the one recommended."""
        return all(row[key] == getattr(self, key) for key in ("strategy", "models", "prompt"))

    def __str__(self) -> str:
        return f"{self.text}\n\n{self.code}"


def recommend(study: Study, ranked: Sequence[Standing], single: Standing) -> Recommendation:
    """`single` is the one sample to beat."""
    votes = [standing for standing in ranked if standing.trial.votes]
    verdict: Verdict
    if not votes:
        verdict, chosen = "unclear", single
        text = "No vote could be tried. Record at least 5 samples of each question."
    elif all(pick == UNREADABLE for s in ranked for picks in s.trial.picks for pick in picks):
        verdict, chosen = "unclear", single
        text = "No reply gave a readable answer. Check the answer type, and raise max_tokens."
    elif not study.labelled:
        verdict, chosen, text = _without_labels(study, votes, single)
    else:
        verdict, chosen, text = _with_labels(study, votes, single)
    if (count := len(study.labelled) or len(study.ids)) < _FEW_QUESTIONS:
        text += (
            f" This rests on only {count} question{'s' * (count > 1)}; use {_ENOUGH_QUESTIONS} "
            "or more."
        )
    return Recommendation(
        verdict, text, voter_code(study.recording, chosen.trial), **chosen.identity(study)
    )


def _with_labels(
    study: Study, votes: Sequence[Standing], single: Standing
) -> tuple[Verdict, Standing, str]:
    gains = {standing: standing.gain for standing in votes if standing.gain}
    # The best of many looks better than it is, so the bar rises with their number (Bonferroni).
    bar = NormalDist().inv_cdf(1 - _FALSE_ALARMS / max(len(votes), 2))
    proven = [s for s, gain in gains.items() if (gain.low + gain.high) / 2 > bar * gain.error]
    best = max(proven or votes, key=lambda s: (round(gains[s].value, 9), -_price(s)))
    gain = gains[best]
    if proven and gain.value > _NO_GAIN:
        chosen = min((s for s in proven if _as_good(s, best)), key=_price)
        text = (
            f"Vote. {_name(study, chosen)} is right {fmean(chosen.scores):.1%} of the time, "
            f"against {fmean(single.scores):.1%} for {_name(study, single)}: "
            f"{_points(gains[chosen])}, for {_times(chosen, single)}."
        )
        if chosen is not best:
            text += (
                f" {_name(study, best)} reached {fmean(best.scores):.1%}, which is within the "
                "noise and costs more."
            )
        return "vote", chosen, text
    found = f"The best vote, {_name(study, best)}, gave {_points(gain)} for {_times(best, single)}."
    use = f"Use {_name(study, single)}, which is right {fmean(single.scores):.1%} of the time"
    # Too few questions show no gain whatever the truth, unless the vote hardly changes an answer.
    if gain.value <= _NO_GAIN and gain.high >= _LARGE_GAIN and single.agreement < _SAME_ANSWER:
        text = (
            f"Voting is not shown to pay. {found} These questions are too few to rule out a gain. "
            f"{use}, or label more of them."
        )
        return "unclear", single, text + _for_confidence(study, votes, single)
    if gain.value <= _NO_GAIN or gain.high < _SMALL_GAIN:
        return (
            "dont_vote",
            single,
            f"Don't vote. {found} {use}.{_for_confidence(study, votes, single)}",
        )
    needed = len(study.labelled) * max(1.5, ((bar + 1) * gain.error / gain.value) ** 2)
    needed = max(needed, _ENOUGH_QUESTIONS)
    rounded = int(round(needed, 1 - int(math.log10(needed))))
    text = (
        f"Voting is not shown to pay. {found} As the best of {len(votes)} tried, that could be "
        f"chance. {use}, or settle it with about {rounded:,} labelled questions."
    )
    return "unclear", single, text + _for_confidence(study, votes, single)


def _without_labels(
    study: Study, votes: Sequence[Standing], single: Standing
) -> tuple[Verdict, Standing, str]:
    changed = 1 - single.agreement
    found = (
        f"The largest vote changes the answer of {_name(study, single)} {changed:.1%} of the time, "
        f"so it can gain at most {changed * 100:.1f} points"
    )
    if changed < _SMALL_GAIN:
        return "dont_vote", single, f"Don't vote. {found}. Use one sample."
    chosen = min((s for s in votes if s.agreement >= _SAME_ANSWER), key=_price, default=votes[0])
    text = (
        f"Voting may pay. {found}; only gold answers can show whether the changes are for the "
        f"better, so label 100 questions or more. If you vote, {_name(study, chosen)} gives the "
        f"same answer on {chosen.agreement:.0%} of the questions, for {_times(chosen, single)}."
    )
    return "unclear", chosen, text


def _for_confidence(study: Study, votes: Sequence[Standing], single: Standing) -> str:
    """A vote that adds no accuracy may still say which answers to distrust."""
    # Another model's confidence says nothing of the answers of the one that is recommended.
    own = [s for s in votes if s.trial.models == single.trial.models]
    enough = [s for s in own if min(s.scores.count(0), s.scores.count(1)) >= _FEW_QUESTIONS / 2]
    telling = [standing for standing in enough if (standing.auroc or 0) >= _TELLING_AUROC]
    if not telling:
        return ""
    cheapest = min(telling, key=_price)
    return (
        f" A vote can still tell you which answers to distrust: the confidence of "
        f"{_name(study, cheapest)} has an AUROC of {cheapest.auroc:.2f}."
    )


def _as_good(standing: Standing, best: Standing) -> bool:
    """Within one standard error of the best, or too close to matter."""
    gap = difference(best.scores, standing.scores)
    return gap.value <= max(gap.error, _NO_GAIN)


def _price(standing: Standing) -> float:
    return standing.tokens or standing.mean("samples")


def _times(standing: Standing, single: Standing) -> str:
    if standing.tokens and single.tokens:
        return f"{standing.tokens / single.tokens:.1f} times the tokens"
    return f"{standing.mean('samples'):.1f} samples a question"


def _points(gain: Estimate) -> str:
    value, low, high = (f"{number * 100:+z.1f}" for number in gain)
    return f"{value} points (95% interval {low} to {high})"


def _name(study: Study, standing: Standing) -> str:
    trial = standing.trial
    name = trial.name
    if len(trial.models) < len(study.recording.models):
        name += f" of {', '.join(trial.models)}"
    if len({cell.reasoning for cell in study.main_cells}) > 1:
        name += f" with the {prompt_name(trial.reasoning)} prompt"
    return name
