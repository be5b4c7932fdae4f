"""Recommend the cheapest strategy that a comparison's evidence supports, and give its Voter."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import chain, islice
from statistics import fmean
from typing import Any, Literal, NamedTuple

import votive
from votive.analysis.comparing import choosing
from votive.analysis.comparing.choosing import (
    LARGE_GAIN,
    NO_GAIN,
    Contest,
    Metrics,
    Selection,
    cheapest,
)
from votive.analysis.graded import GradedRecording
from votive.analysis.intervals import Estimate, share
from votive.analysis.replaying import calibration_of
from votive.analysis.runs import Contender, StrategyRun, prompt_name
from votive.analysis.tables import dollars
from votive.errors import ConfigError, InputError
from votive.storage.descriptions import answer_code, describe_answer
from votive.storage.grading import UNREADABLE, answer_type
from votive.storage.recording import Recording
from votive.storage.settings import JUDGE, READER, VERIFIER
from votive.voter import Voter, config_of

Verdict = Literal["vote", "dont_vote", "unclear"]

_CALIBRATED = 3
_SMALL_GAIN = 0.02
_SAME_ANSWER = 0.98
_USEFUL_AUROC = 0.7
_FEW_QUESTIONS = 30
_ENOUGH_QUESTIONS = 100
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""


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
    chosen: Metrics
    text: str
    expected: Estimate | None = None
    answered: float | None = None
    outcome: str = ""


def recommend(
    graded: GradedRecording, contest: Contest, max_error: float | None = None
) -> tuple[Recommendation, Metrics]:
    """Recommend a vote only if it beats the best single sample, or answers more in `max_error`."""
    single, votes = contest.single, contest.votes
    runs = (metrics.run for metrics in (*contest.singles, *votes))
    picks = (pick for run in runs for picks in run.picks for pick in picks)
    if not votes:
        text = "No vote could be tried. Record at least 5 samples of each question."
        advice = _Advice("unclear", single, text)
    elif all(pick == UNREADABLE for pick in picks):
        text = "No reply gave a readable answer. Check the answer type, and raise max_tokens."
        advice = _Advice("unclear", single, text)
    elif not graded.labelled:
        advice = _without_labels(graded, votes, single)
    elif max_error is None:
        advice = _with_labels(graded, contest)
    else:
        advice = _within_error(graded, contest, max_error)
    verdict, chosen, text, expected, answered, _ = advice
    if (count := len(graded.labelled) or len(graded.ids)) < _FEW_QUESTIONS:
        text += (
            f" This rests on only {count} question{'s' * (count > 1)}; use {_ENOUGH_QUESTIONS} "
            "or more."
        )
    figures: dict[str, Any] = expected.fields("accuracy") if expected else {}
    found = Recommendation(
        verdict,
        text,
        voter_code(graded.recording, chosen.run),
        **chosen.identity(graded),
        **figures,
        answered=answered,
        setup=chosen.run.contender,
        summary=_summary(graded, advice, single),
    )
    return found, chosen


def _with_labels(graded: GradedRecording, contest: Contest) -> _Advice:
    single, selection = contest.single, choosing.most_accurate(contest, range(len(graded.labelled)))
    chosen, best, hint = selection.chosen, selection.best, ""
    verdict: Verdict = "vote" if chosen.run.votes else "dont_vote"
    if chosen is single:
        verdict, text = _without_gain(graded, selection, single)
        hint = _for_confidence(graded, contest.votes, single)
    else:
        assert chosen.gain is not None
        cheaper = "Vote, to save money" if chosen.run.votes else "Use a cheaper model"
        text = (
            f"{'Vote' if selection.gained else cheaper}. {name_of(graded, chosen)} is right "
            f"{fmean(chosen.scores):.1%} of the time, against {fmean(single.scores):.1%} for "
            f"{name_of(graded, single)}: {_points(chosen.gain)}, for {_times(chosen, single)}."
        )
        if not selection.gained:
            text += " No vote is shown to be more accurate."
        elif chosen is not best:
            text += (
                f" {name_of(graded, best)} reached {fmean(best.scores):.1%}, which is within the "
                "noise and costs more."
            )
    if not (held_out := choosing.held_out_accuracy(contest)):
        return _Advice(verdict, chosen, text + hint)
    # The folds may choose a better setup than all the questions did, which is no credit to this.
    expected = min(share(held_out), share(chosen.scores))
    if chosen is not single or len(contest.singles) > 1:
        text += (
            f" On new questions expect {expected.value:.1%} (95% interval {expected.low:.1%} to "
            f"{expected.high:.1%}), which allows for having chosen among "
            f"{selection.votes + len(contest.singles)} setups."
        )
    return _Advice(verdict, chosen, text + hint, expected)


def _without_gain(
    graded: GradedRecording, selection: Selection, single: Metrics
) -> tuple[Verdict, str]:
    """Say whether a gain is ruled out, or only unproven."""
    best, gain = selection.best, selection.best.gain
    assert gain is not None
    found = (
        f"The best vote, {name_of(graded, best)}, gave {_points(gain)} for {_times(best, single)}."
    )
    use = f"Use {name_of(graded, single)}, which is right {fmean(single.scores):.1%} of the time"
    verdict: Verdict = "unclear"
    # Too few questions show no gain whatever the truth, unless the vote hardly changes an answer.
    if gain.value <= NO_GAIN and gain.high >= LARGE_GAIN and single.agreement < _SAME_ANSWER:
        text = (
            f"Voting is not shown to pay. {found} These questions are too few to rule out a gain. "
            f"{use}, or label more of them."
        )
    elif gain.value <= NO_GAIN or gain.high < _SMALL_GAIN:
        verdict, text = "dont_vote", f"Don't vote. {found} {use}."
    else:
        needed = len(graded.labelled) * max(
            1.5, ((selection.bar + 1) * gain.error / gain.value) ** 2
        )
        needed = max(needed, _ENOUGH_QUESTIONS)
        rounded = int(round(needed, 1 - int(math.log10(needed))))
        text = (
            f"Voting is not shown to pay. {found} As the best of {selection.votes} tried, that "
            f"could be chance. {use}, or settle it with about {rounded:,} labelled questions."
        )
    return verdict, text


def _within_error(graded: GradedRecording, contest: Contest, max_error: float) -> _Advice:
    every, rate = range(len(graded.labelled)), f"{max_error * 100:g}%"
    tried = contest.candidates(every)
    # A calibration orders the votes a little differently, so the choice is put to the real one.
    likely = islice(choosing.by_share_answered(tried, max_error, every), _CALIBRATED)
    surest = nlargest(_CALIBRATED, contest.votes, key=lambda m: (fmean(m.scores), m.auroc or 0))
    for chosen in dict.fromkeys(chain(likely, surest)):
        with suppress(InputError):
            calibration = calibration_of(graded.recording, **vars(chosen.run.contender))
            if promise := calibration.promise(max_error):
                break
    else:
        advice = _with_labels(graded, contest)
        return advice._replace(
            text=f"{advice.text} No setup is shown to keep its errors within {rate}, so this "
            "choice is by accuracy alone. More labels or a stronger model would help.",
            outcome=f"No setup can promise at most {rate} errors on these questions.",
        )
    outcome = f"It can promise at most {rate} errors while answering {promise.answered:.0%}."
    action = "Verify" if chosen.run.verify else "Vote"
    text = (
        f"{action}. {name_of(graded, chosen)} can promise at most {rate} errors while answering "
        f"{promise.answered:.0%} of these questions, for {_times(chosen, contest.single)}."
    )
    expected = share(held) if (held := choosing.held_out_answers(contest, max_error)) else None
    if expected:
        text += (
            f" On new questions expect {1 - expected.value:.1%} errors (95% interval "
            f"{1 - expected.high:.1%} to {1 - expected.low:.1%}), which allows for having chosen "
            f"among {len(tried)} setups."
        )
    return _Advice("vote", chosen, text, expected, promise.answered, outcome)


def _summary(graded: GradedRecording, advice: _Advice, single: Metrics) -> tuple[str, str, str]:
    """Say what to do, what it gives, and what it costs."""
    chosen = advice.chosen
    if not graded.labelled:
        outcome = "There are no gold answers, so its accuracy is not known."
    else:
        against = f", against {fmean(single.scores):.1%} for the best single sample"
        outcome = f"It is right {fmean(chosen.scores):.1%} of the time"
        outcome += f"{against * (chosen is not single)}."
    headline = advice.text.partition(". ")[0]
    price = _times(chosen, single) if chosen.cost or chosen is not single else "one sample"
    return (
        f"{headline}: use {name_of(graded, chosen)}.",
        advice.outcome or outcome,
        f"That takes {price}.",
    )


def _without_labels(graded: GradedRecording, votes: Sequence[Metrics], single: Metrics) -> _Advice:
    changed = 1 - single.agreement
    found = (
        f"The largest vote changes the answer of {name_of(graded, single)} {changed:.1%} of the "
        f"time, so it can gain at most {changed * 100:.1f} points"
    )
    if changed < _SMALL_GAIN:
        return _Advice("dont_vote", single, f"Don't vote. {found}. Use one sample.")
    chosen = cheapest([s for s in votes if s.agreement >= _SAME_ANSWER] or votes[:1])
    text = (
        f"Voting may pay. {found}; only gold answers can show whether the changes are for the "
        f"better, so label 100 questions or more. If you vote, {name_of(graded, chosen)} gives "
        f"the same answer on {chosen.agreement:.0%} of the questions, for "
        f"{_times(chosen, single)}."
    )
    return _Advice("unclear", chosen, text)


def _for_confidence(graded: GradedRecording, votes: Sequence[Metrics], single: Metrics) -> str:
    """Name a vote whose confidence finds wrong answers, even though it adds no accuracy."""
    # Another model's confidence says nothing of the answers of the one that is recommended.
    own = [s for s in votes if s.run.models == single.run.models]
    enough = [s for s in own if min(s.scores.count(0), s.scores.count(1)) >= _FEW_QUESTIONS / 2]
    informative = [metrics for metrics in enough if (metrics.auroc or 0) >= _USEFUL_AUROC]
    if not informative:
        return ""
    found = cheapest(informative)
    return (
        f" A vote can still tell you which answers to distrust: the confidence of "
        f"{name_of(graded, found)} has an AUROC of {found.auroc:.2f}. To choose for that, give "
        "--max-error."
    )


def _times(metrics: Metrics, single: Metrics) -> str:
    if metrics.cost and single.cost is not None:
        own, base = dollars(metrics.cost * 1000), dollars(single.cost * 1000)
        return f"{own} per 1,000 questions" + f" against {base}" * (metrics is not single)
    if metrics.tokens and single.tokens:
        return f"{metrics.tokens / single.tokens:.1f} times the tokens"
    return f"{metrics.mean('samples'):.1f} samples a question"


def _points(gain: Estimate) -> str:
    value, low, high = (f"{number * 100:+z.1f}" for number in gain)
    return f"{value} points (95% interval {low} to {high})"


def name_of(graded: GradedRecording, metrics: Metrics) -> str:
    run = metrics.run
    name = run.name
    if list(run.models) != graded.recording.models:
        name += f" of {', '.join(run.models)}"
    if len({key.reasoning for key in graded.main_keys}) > 1:
        name += f" with the {prompt_name(run.reasoning)} prompt"
    return name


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


def voter_code(recording: Recording, run: StrategyRun) -> str:
    assert run.strategy is not None
    settings, built = recording.settings, recording.code
    specs = dict(zip(recording.models, settings.get("specs", ()), strict=False))
    models, remarks = [], ""
    for name in run.models:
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
    arguments += [f"strategy={run.strategy.describe()}"]
    arguments += ["reasoning=False"] * (not run.reasoning)
    if run.verify and settings["verifier"] == run.models[0]:
        arguments += ["verify=True"]
    elif run.verify:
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
    names = sorted(set(called).intersection(votive.__all__))
    return f"from votive import {', '.join(names)}\n{imports}\n{remarks}{code}"
