"""Recommend the cheapest setup that is as good as the best, say why, and give its Voter.

The best of many setups looks better on the questions that chose it than it will on new ones. So
the choice is made again without each fold, and scored on that fold alone.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import chain, compress, islice
from statistics import NormalDist, fmean
from typing import Any, Literal, NamedTuple

import votive
from votive.analysis.graded import GradedRecording, Places, at
from votive.analysis.intervals import Estimate, difference, share, tally
from votive.analysis.replaying import calibration_of
from votive.analysis.runs import Contender, StrategyRun, one_sample
from votive.analysis.search import Search
from votive.analysis.tables import dollars
from votive.confidence.curve import Level
from votive.confidence.promise import safe_levels
from votive.errors import ConfigError, InputError
from votive.storage.descriptions import JUDGE, READER, VERIFIER, answer_code, describe_answer
from votive.storage.grading import UNREADABLE, answer_type
from votive.storage.recording import Recording
from votive.voter import Voter, config_of

Verdict = Literal["vote", "dont_vote", "unclear"]

_NO_GAIN = 0.005
_LARGE_GAIN = 0.05
_SIGNIFICANCE = 0.05
_WORTHWHILE = 0.8
# In the correction for multiple tests, all the subsets and cascades count as this many rows.
_SCREENED_AS_ROWS = 3
_CALIBRATED = 3
_SMALL_GAIN = 0.02
_SAME_ANSWER = 0.98
_FEW_QUESTIONS = 30
_ENOUGH_QUESTIONS = 100
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""


class Selection(NamedTuple):
    chosen: StrategyRun
    best: StrategyRun
    """The most accurate vote, among the proven ones if there are any."""
    gained: bool
    """True if a vote is proven to beat the best single sample."""
    bar: float
    """The z-score that proves the gain of `best`."""
    votes: int
    """How many votes were tried."""


class Contest:
    """Holds all that there is to choose from: single samples, `runs`, and what `searches` find."""

    def __init__(
        self, graded: GradedRecording, runs: Sequence[StrategyRun], searches: Sequence[Search]
    ) -> None:
        self.graded, self._searches = graded, searches
        keys = dict.fromkeys([*graded.main_keys, *graded.depths])
        self.singles = {key: one_sample(graded, key) for key in keys}
        # The strongest single sample is the one to beat, at any temperature: else a vote would get
        # the credit for a better temperature. Without labels, that is simply the first.
        self.single = single = max(self.singles.values(), key=lambda run: sum(run.scores))
        shown = [
            run
            for key, run in self.singles.items()
            if key in graded.main_keys or run is single or not key.temperature
        ]
        self.largest = max(
            [*shown, *runs],
            key=lambda run: (run.setup.reasoning == single.setup.reasoning, run.spent["samples"]),
        )
        given = [run.setup for run in runs]
        found = [run for each in searches for run in each.listed() if run.setup not in given]
        self.listed = [*shown, *runs, *found]
        """The setups that always have a row."""
        self.votes = [run for run in self.listed if run.setup.votes]

    def gain(self, run: StrategyRun) -> Estimate:
        return difference(run.scores, self.single.scores)

    def candidates(self, train: Places) -> list[StrategyRun]:
        return [*self.singles.values(), *self.votes, *self._screened(train)]

    def most_accurate(self, train: Places) -> Selection:
        """Choose a vote that is proven to beat the best single sample, or else it or its match."""
        singles, screened = self.singles.values(), self._screened(train)
        single = max([self.single, *singles], key=lambda run: sum(at(run.scores, train)))
        # The best of many looks better than it is, so apply a weighted Bonferroni correction.
        weights = dict.fromkeys(self.votes, 1.0)
        weights |= {run: min(1.0, _SCREENED_AS_ROWS / len(screened)) for run in screened}
        level = _SIGNIFICANCE / max(sum(weights.values()), 2)
        bars = {run: NormalDist().inv_cdf(1 - level * weight) for run, weight in weights.items()}
        base, scores = at(single.scores, train), {run: at(run.scores, train) for run in weights}
        gains = {run: difference(own, base) for run, own in scores.items()}
        proven = [run for run, g in gains.items() if (g.low + g.high) / 2 > bars[run] * g.error]
        best, chosen = _best_and_chosen({run: scores[run] for run in proven or weights})
        gained = bool(proven) and gains[best].value > _NO_GAIN
        if not gained:
            chosen = _cheaper_match([*singles, *weights], single, train)
        return Selection(chosen, best, gained, bars[best], len(weights))

    def held_out_accuracy(self) -> list[float]:
        """Score all of `most_accurate`, with its test for a gain, on each fold in turn."""
        chosen = ((self.most_accurate(train).chosen, test) for train, test in self.graded.folds)
        return [score for run, test in chosen for score in at(run.scores, test)]

    def most_answered(self, max_error: float, train: Places) -> Iterator[StrategyRun]:
        """Yield the setups that can promise `max_error`, each the best choice among those left."""
        marks = {run: answered(run, max_error, train, train) for run in self.candidates(train)}
        useful = {run: own for run, own in marks.items() if any(own)}
        while useful:
            yield (chosen := _best_and_chosen(useful)[1])
            del useful[chosen]

    def held_out_answers(self, max_error: float) -> list[float]:
        """Score the first of `most_answered` and its threshold, on the questions it answers."""
        scores: list[float] = []
        for train, test in self.graded.folds:
            if chosen := next(self.most_answered(max_error, train), None):
                scores += compress(
                    at(chosen.scores, test), answered(chosen, max_error, train, test)
                )
        return scores

    def _screened(self, train: Places) -> list[StrategyRun]:
        return [run for search in self._searches for run in search.screened(train)]


def _cheapest(candidates: Iterable[StrategyRun]) -> StrategyRun:
    """Compare by dollars if all have a price, then by tokens, then by samples."""
    runs = list(candidates)
    priced, counted = all(run.priced for run in runs), all(run.tokens for run in runs)
    return min(runs, key=lambda r: (r.mean("cost") * priced, r.tokens * counted, r.mean("samples")))


def _best_and_chosen(scores: Mapping[StrategyRun, list[float]]) -> tuple[StrategyRun, StrategyRun]:
    """Return the best, and the cheapest within one standard error or half a point of it."""
    means = {run: round(fmean(own), 9) for run, own in scores.items()}
    highest = max(means.values())
    best = _cheapest(run for run, mean in means.items() if mean == highest)
    gaps = {run: difference(scores[best], own) for run, own in scores.items()}
    return best, _cheapest(
        run for run, gap in gaps.items() if gap.value <= max(gap.error, _NO_GAIN)
    )


def _cheaper_match(runs: Iterable[StrategyRun], single: StrategyRun, train: Places) -> StrategyRun:
    """Return the cheapest setup that is as accurate as `single` for clearly fewer dollars.

    Its interval must also rule out a large loss. If there is no such setup, return `single`.
    """
    base, matches = at(single.scores, train), [single]
    for run in runs:
        if single.cost and run.cost is not None and run.cost <= _WORTHWHILE * single.cost:
            gain = difference(at(run.scores, train), base)
            matches += [run] * (gain.value >= -_NO_GAIN and gain.low > -_LARGE_GAIN)
    return _cheapest(matches)


def answered(run: StrategyRun, max_error: float, train: Places, test: Places) -> list[float]:
    """Mark with 1 the `test` questions above the threshold that `train` can promise.

    This is the test of `Calibration.threshold_for`, on the uncalibrated confidence. One sample
    has no confidence to calibrate, and promises nothing.
    """
    if not (run.stated and max_error):
        return [0.0] * len(test)
    counts = tally(at(run.stated, train), at(run.scores, train))
    levels = [Level(lead=lead, right=right, wrong=wrong) for lead, right, wrong in counts]
    safe = len(levels) if max_error == 1 else safe_levels(levels, max_error)
    threshold = levels[safe - 1].lead if safe else float("inf")
    return [float(confidence >= threshold) for confidence in at(run.stated, test)]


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
    accuracy: float | None = None
    """The accuracy to expect on new questions, from cross-validating the choice itself."""
    accuracy_low: float | None = None
    accuracy_high: float | None = None
    answered: float | None = None
    """The share answered under a promise of `max_error`. `accuracy` is that of those answers."""
    summary: tuple[str, str, str] = field(kw_only=True, repr=False, compare=False)
    """What to do, what it gives, and what it costs, in a sentence each."""
    setup: Contender = field(kw_only=True, repr=False, compare=False)

    def is_row(self, row: Mapping[str, Any]) -> bool:
        """Check if a row of `Comparison.strategies` is the recommended one."""
        return all(row[key] == getattr(self, key) for key in ("strategy", "models", "prompt"))

    def __str__(self) -> str:
        return f"{self.text}\n\n{self.code}"


class _Advice(NamedTuple):
    verdict: Verdict
    chosen: StrategyRun
    text: str
    expected: Estimate | None = None
    answered: float | None = None
    outcome: str = ""


def recommend(contest: Contest, max_error: float | None) -> tuple[Recommendation, StrategyRun]:
    """Recommend a vote only if it beats the best single sample, or answers more in `max_error`."""
    graded, single = contest.graded, contest.single
    runs = *contest.singles.values(), *contest.votes
    if not contest.votes:
        text = "No vote could be tried. Record at least 5 samples of each question."
        advice = _Advice("unclear", single, text)
    elif all(pick == UNREADABLE for run in runs for picks in run.picks for pick in picks):
        text = "No reply gave a readable answer. Check the answer type, and raise max_tokens."
        advice = _Advice("unclear", single, text)
    elif not graded.labelled:
        advice = _without_labels(contest)
    else:
        advice = _with_labels(contest) if max_error is None else _within_error(contest, max_error)
    verdict, chosen, text, expected, answered, outcome = advice
    if not graded.labelled:
        outcome = "There are no gold answers, so its accuracy is not known."
    elif not outcome:
        against = f", against {single.accuracy:.1%} for the best single sample"
        outcome = (
            f"It is right {chosen.accuracy:.1%} of the time{against * (chosen is not single)}."
        )
    price = _times(chosen, single) if chosen.cost or chosen is not single else "one sample"
    summary = f"{text.partition('. ')[0]}: use {chosen}.", outcome, f"That takes {price}."
    if (count := len(graded.labelled) or len(graded.ids)) < _FEW_QUESTIONS:
        text += (
            f" This rests on only {count} question{'s' * (count > 1)}; use {_ENOUGH_QUESTIONS} "
            "or more."
        )
    code = voter_code(graded.recording, chosen.setup)
    fields: dict[str, Any] = chosen.identity | (expected.fields("accuracy") if expected else {})
    found = Recommendation(
        verdict, text, code, **fields, answered=answered, setup=chosen.setup, summary=summary
    )
    return found, chosen


def _with_labels(contest: Contest) -> _Advice:
    single, selection = contest.single, contest.most_accurate(contest.graded.every)
    chosen, best = selection.chosen, selection.best
    verdict: Verdict = "vote" if chosen.setup.votes else "dont_vote"
    if chosen is single:
        verdict, text = _without_gain(contest, selection)
    else:
        cheaper = "Vote, to save money" if chosen.setup.votes else "Use a cheaper model"
        text = (
            f"{'Vote' if selection.gained else cheaper}. {chosen} is right {chosen.accuracy:.1%} "
            f"of the time, against {single.accuracy:.1%} for {single}: "
            f"{_points(contest.gain(chosen))}, for {_times(chosen, single)}."
        )
        if not selection.gained:
            text += " No vote is shown to be more accurate."
        elif chosen is not best:
            text += (
                f" {best} reached {best.accuracy:.1%}, which is within the noise and costs more."
            )
    # The folds may choose a better setup than all the questions did, which is no credit to this.
    held_out = contest.held_out_accuracy()
    expected = min(share(held_out), share(chosen.scores)) if held_out else None
    if expected and (chosen is not single or len(contest.singles) > 1):
        text += (
            f" On new questions expect {expected.value:.1%} (95% interval {expected.low:.1%} to "
            f"{expected.high:.1%}), which allows for having chosen among "
            f"{selection.votes + len(contest.singles)} setups."
        )
    return _Advice(verdict, chosen, text, expected)


def _without_gain(contest: Contest, selection: Selection) -> tuple[Verdict, str]:
    """Say whether a gain is ruled out, or only unproven."""
    single, best, gain = contest.single, selection.best, contest.gain(selection.best)
    found = f"The best vote, {best}, gave {_points(gain)} for {_times(best, single)}."
    use = f"Use {single}, which is right {single.accuracy:.1%} of the time"
    # Too few questions show no gain whatever the truth, unless the vote hardly changes an answer.
    changes_answers = single.agreement(contest.largest) < _SAME_ANSWER
    if gain.value <= _NO_GAIN and gain.high >= _LARGE_GAIN and changes_answers:
        return "unclear", (
            f"Voting is not shown to pay. {found} These questions are too few to rule out a gain. "
            f"{use}, or label more of them."
        )
    if gain.value <= _NO_GAIN or gain.high < _SMALL_GAIN:
        return "dont_vote", f"Don't vote. {found} {use}."
    factor = max(1.5, ((selection.bar + 1) * gain.error / gain.value) ** 2)
    needed = max(len(best.scores) * factor, _ENOUGH_QUESTIONS)
    rounded = int(round(needed, 1 - int(math.log10(needed))))
    return "unclear", (
        f"Voting is not shown to pay. {found} As the best of {selection.votes} tried, that "
        f"could be chance. {use}, or settle it with about {rounded:,} labelled questions."
    )


def _within_error(contest: Contest, max_error: float) -> _Advice:
    graded, rate = contest.graded, f"{max_error * 100:g}%"
    # A calibration orders the votes a little differently, so the choice is put to the real one.
    likely = islice(contest.most_answered(max_error, graded.every), _CALIBRATED)
    surest = nlargest(_CALIBRATED, contest.votes, key=lambda run: (run.accuracy, run.auroc or 0))
    for chosen in dict.fromkeys(chain(likely, surest)):
        with suppress(InputError):
            if promise := calibration_of(graded.recording, **vars(chosen.setup)).promise(max_error):
                break
    else:
        advice = _with_labels(contest)
        return advice._replace(
            text=f"{advice.text} No setup is shown to keep its errors within {rate}, so this "
            "choice is by accuracy alone. More labels or a stronger model would help.",
            outcome=f"No setup can promise at most {rate} errors on these questions.",
        )
    can = f"can promise at most {rate} errors while answering {promise.answered:.0%}"
    text = (
        f"{'Verify' if chosen.setup.verify else 'Vote'}. {chosen} {can} of these questions, for "
        f"{_times(chosen, contest.single)}."
    )
    expected = share(held) if (held := contest.held_out_answers(max_error)) else None
    if expected:
        text += (
            f" On new questions expect {1 - expected.value:.1%} errors (95% interval "
            f"{1 - expected.high:.1%} to {1 - expected.low:.1%}), which allows for having chosen "
            f"among {len(contest.candidates(graded.every))} setups."
        )
    return _Advice("vote", chosen, text, expected, promise.answered, f"It {can}.")


def _without_labels(contest: Contest) -> _Advice:
    single, votes, largest = contest.single, contest.votes, contest.largest
    changed = 1 - single.agreement(largest)
    found = (
        f"The largest vote changes the answer of {single} {changed:.1%} of the time, so it can "
        f"gain at most {changed * 100:.1f} points"
    )
    if changed < _SMALL_GAIN:
        return _Advice("dont_vote", single, f"Don't vote. {found}. Use one sample.")
    chosen = _cheapest(
        [run for run in votes if run.agreement(largest) >= _SAME_ANSWER] or votes[:1]
    )
    text = (
        f"Voting may pay. {found}; only gold answers can show whether the changes are for the "
        f"better, so label 100 questions or more. If you vote, {chosen} gives the same answer on "
        f"{chosen.agreement(largest):.0%} of the questions, for {_times(chosen, single)}."
    )
    return _Advice("unclear", chosen, text)


def _times(run: StrategyRun, single: StrategyRun) -> str:
    if run.cost and single.cost is not None:
        own, base = dollars(run.cost * 1000), dollars(single.cost * 1000)
        return f"{own} per 1,000 questions" + f" against {base}" * (run is not single)
    if run.tokens and single.tokens:
        return f"{run.tokens / single.tokens:.1f} times the tokens"
    return f"{run.mean('samples'):.1f} samples a question"


def _points(gain: Estimate) -> str:
    value, low, high = (f"{number * 100:+z.1f}" for number in gain)
    return f"{value} points (95% interval {low} to {high})"


def recommended_voter(evaluated: Voter, recording: Recording, setup: Contender) -> Voter:
    """Give the evaluated Voter the chosen setup. Its calibration was for another, and goes."""
    backends = dict(zip(config_of(evaluated).names, evaluated.models, strict=True))
    if missing := [name for name in setup.models if name not in backends]:
        raise ConfigError(
            f"The recommendation uses {missing[0]!r}, but this Voter has {list(backends)}. Give "
            "the Voter that was evaluated."
        )
    verifier = config_of(evaluated).verifier
    # A questions file may have given the options.
    first, *others = map(answer_type, recording.examples.values())
    specs = (describe_answer(answer) for answer in (evaluated.answer, *others))
    own, shared = next(specs), describe_answer(first)
    from_file = own != shared and all(spec == shared for spec in specs)
    return evaluated.replace(
        models=[backends[name] for name in setup.models],
        strategy=setup.strategy,
        reasoning=setup.reasoning,
        verify=setup.verify and (verifier in (None, backends[setup.models[0]]) or verifier),
        calibration=None,
        min_confidence=None,
        **({"answer": first} if from_file else {}),
    )


def voter_code(recording: Recording, setup: Contender) -> str:
    settings, built = recording.settings, recording.code
    specs = dict(zip(recording.models, settings.get("specs", ()), strict=False))
    models, remarks = [], ""
    for name in setup.models:
        if name in built or specs.get(name):
            models.append(built.get(name) or ascii(specs[name]))
        else:
            index = recording.models.index(name)
            models.append("model" if len(recording.models) == 1 else f"models[{index}]")
            remarks += f"# {models[-1]} is your backend for {name!a}.\n"
    if settings.get("own_server") and any(model.startswith("'openai:") for model in models):
        remarks += "# Set OPENAI_BASE_URL to the server that you evaluated.\n"
    types = map(answer_type, recording.examples.values())
    answers = {answer_code(each, settings, built.get(JUDGE, "")): each for each in types}
    arguments = [models[0] if len(models) == 1 else f"[{', '.join(models)}]"]
    imports = ""
    if len(answers) == 1:
        ((expression, answer),) = answers.items()
        if re.search(r"[(=]\.\.\.", re.sub(_STRING, "", expression)):
            remarks += f"# answer is your {expression}.\n"
            expression = "answer"
        arguments.append(f"answer={expression}")
        imports = answer.code_imports()
    else:
        remarks += "# Give each question its own answer type: voter.ask(prompt, answer=...)\n"
    arguments += [f"strategy={setup.strategy.describe()}"]
    arguments += ["reasoning=False"] * (not setup.reasoning)
    if setup.verify and settings["verifier"] == setup.models[0]:
        arguments += ["verify=True"]
    elif setup.verify:
        named = ascii(spec) if (spec := settings["verifier_spec"]) else "..."
        arguments += [f"verify={built.get(VERIFIER, named)}"]
    if READER in built:
        arguments += [f"reader={built[READER]}"]
    if isinstance(max_tokens := settings.get("max_tokens"), int):
        arguments += [f"max_tokens={max_tokens}"]
    arguments += [f"{name}={settings[name]!a}" for name in ("system", "task") if settings.get(name)]
    if examples := settings.get("examples"):
        pairs = "".join(f"        {tuple(pair)!a},\n" for pair in examples)
        arguments += [f"examples=[\n{pairs}    ]"]
    code = "voter = Voter(\n" + "".join(f"    {argument},\n" for argument in arguments) + ")"
    called = re.findall(r"(\w+)\(", re.sub(_STRING, "", code))
    names = sorted(set(called).intersection(vars(votive)["__all__"]))
    return f"from votive import {', '.join(names)}\n{imports}\n{remarks}{code}"
