"""Choose the strategies to compare, run them on a graded recording, and track their costs.

Every analysis counts its votes here, and with the engine's own code: its rounds, its decisions and
`settle`. Only the drawing and reading of samples is skipped, as their classes are known. That gives
what a Voter's replay gives, several times faster.
"""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import fmean
from typing import Any, Literal

from votive.analysis.graded import GradedRecording, at, prompt_name
from votive.analysis.intervals import auroc
from votive.analysis.replaying import offline, replaying_voter
from votive.answers.reader import Reading
from votive.confidence.settle import Policy, settle
from votive.engine.config import Config
from votive.engine.rounds import Decisions, run_on_classes
from votive.errors import ConfigError
from votive.result import Evidence, Result
from votive.sample import Sample, Usage
from votive.storage.descriptions import describe_strategy
from votive.storage.grading import UNREADABLE, GradedQuestion
from votive.storage.recording import PromptTokens, RecordedSample, SampleKey, sample_key
from votive.storage.replay_backend import NotRecordedError, SamplePicker
from votive.strategies.base import DEFAULT_TEMPERATURE, Ballot, Order, Strategy, Votes
from votive.strategies.standard import (
    DEFAULT_FOR_SEVERAL,
    AdaptiveTemperature,
    EntropySelection,
    MajorityVote,
)
from votive.strategies.stopping import Lead
from votive.voter import config_of

ThresholdN = Literal["drawn", "budget"]

_MAJORITY = MajorityVote()
_POLICY = Policy()


@dataclass(frozen=True)
class Contender:
    """Names a strategy to compare, with its models and its prompt style."""

    strategy: Strategy
    models: tuple[str, ...]
    reasoning: bool
    verify: bool = False

    @property
    def samples(self) -> int:
        """Return the most samples that it draws of one question, from all its models."""
        return self.strategy.budget(len(self.models))

    @property
    def votes(self) -> bool:
        """Tell if it does more than draw one sample."""
        return self.samples > 1 or self.verify


def contenders_to_draw(
    config: Config,
    strategies: Sequence[Strategy] | None,
    samples: int | None,
    temperature: float | None,
    temperatures: Sequence[float],
    compare_prompts: bool,
    threshold_n: ThresholdN,
) -> list[Contender]:
    """List what an evaluation with these arguments runs live."""
    models, reasoning = config.names, config.reasoning
    if strategies is None:
        contenders = _usual_contenders(models, reasoning, samples, temperature, threshold_n)
    elif samples is None and temperature is None:
        contenders = given_contenders(strategies, models, reasoning)
    else:
        raise ConfigError("With `strategies`, set the samples and the temperature in each of them.")
    sampling = [c.strategy for c in contenders if not getattr(c.strategy, "probabilities", False)]
    if any(getattr(each, "temperature", None) == 0 and each.samples > 1 for each in sampling):
        raise ConfigError(
            "At temperature 0 every sample is the same reply, so a vote would pay for copies. To "
            "compare with the greedy reply, add 0 to `temperatures` instead."
        )
    most = max(contender.strategy.samples for contender in contenders)
    if config.verify:
        contenders = _with_verifier(contenders, every=strategies is not None)
    if compare_prompts:
        contenders += [
            dataclasses.replace(each, reasoning=not reasoning)
            for each in contenders
            if strategies is not None or not isinstance(each.strategy, AdaptiveTemperature)
        ]
    # At temperature 0 every sample is the same reply.
    votes = [MajorityVote(most if t else 1, t) for t in temperatures]
    if not sampling:
        votes.append(MajorityVote(1))  # else there would be no sample to compare with
    return _distinct(
        contenders + [Contender(vote, (m,), reasoning) for m in models for vote in votes]
    )


def given_contenders(
    strategies: Strategy | Iterable[Strategy], models: Sequence[str], reasoning: bool
) -> list[Contender]:
    listed = list(strategies) if isinstance(strategies, Iterable) else [strategies]
    if not listed or not all(isinstance(strategy, Strategy) for strategy in listed):
        raise ConfigError(
            f"strategies must be a list such as [MajorityVote(8)], not {strategies!r:.80}."
        )
    return _distinct(Contender(strategy, tuple(models), reasoning) for strategy in listed)


def _usual_contenders(
    models: Sequence[str],
    reasoning: bool,
    samples: int | None = None,
    temperature: float | None = None,
    threshold_n: ThresholdN = "drawn",
) -> list[Contender]:
    """Return the default strategies to compare. All but the adaptive ones share their samples."""
    base = DEFAULT_TEMPERATURE if temperature is None else temperature
    one = len(models) == 1
    default = AdaptiveTemperature.samples if one else EntropySelection.samples
    full = MajorityVote(default if samples is None else samples, base)
    n = full.samples
    strategies: list[Strategy] = []
    if one:
        strategies += [MajorityVote(few, base) for few in (5,) if few < n]
        strategies += [full, *(MajorityVote(n, base, Lead(k)) for k in (2, 4) if k < n)]
        lowest, highest = AdaptiveTemperature.clamp
        if n > 5 and lowest <= base <= highest:
            strategies += [
                AdaptiveTemperature(n, base, stop, threshold_n=threshold_n)
                for stop in (None, Lead(4))
            ]
        return given_contenders(strategies, models, reasoning)
    stops = (None, Lead(2 * len(models))) if n > 2 else (None,)
    strategies += [MajorityVote(1, base), *(MajorityVote(n, base, stop) for stop in stops)]
    strategies += [EntropySelection(n, base, stop) for stop in stops if n > 1]
    strategies += [dataclasses.replace(DEFAULT_FOR_SEVERAL, samples=n, temperature=base)] * (n > 2)
    alone = [Contender(full, (model,), reasoning) for model in models]
    return alone + given_contenders(strategies, models, reasoning)


def _with_verifier(contenders: Sequence[Contender], *, every: bool) -> list[Contender]:
    """Add verified setups: one sample of each model, and `every` contender or else the last."""
    last = contenders[-1]
    temperature = getattr(contenders[0].strategy, "temperature", DEFAULT_TEMPERATURE)
    ones = (Contender(MajorityVote(1, temperature), (m,), last.reasoning) for m in last.models)
    verified = (*ones, *(contenders if every else [last]))
    return [*contenders, *(dataclasses.replace(each, verify=True) for each in verified)]


def _distinct(contenders: Iterable[Contender]) -> list[Contender]:
    found: list[Contender] = []
    for contender in contenders:
        if contender not in found:
            found.append(contender)
    return found


class StrategyRun:
    """Holds what a contender answered and spent. Its figures are read once every vote is added."""

    def __init__(self, graded: GradedRecording, setup: Contender, name: str = "") -> None:
        self.graded, self.setup = graded, setup
        self.name = name or setup.strategy.describe()
        if setup.verify:
            self.name = f"{self.name if setup.samples > 1 else 'one sample'}, verified"
        self.picks: list[Sequence[int]] = []
        """Each question's chosen class. Several classes mean that each is equally likely."""
        self.leaders: list[int] = []
        """Each vote's leading class, even if a Voter withholds it. Both papers score this one."""
        self.confidences: list[float] = []
        self.spent: Counter[str] = Counter()
        """Totals of samples, requests, input_tokens, output_tokens and cost."""
        self.priced = True
        """False if the cost of any request is unknown."""

    def add(self, leader: int, confidence: float, withheld: bool) -> None:
        """Add the next question's vote."""
        self.leaders.append(leader)
        self.picks.append((UNREADABLE if withheld else leader,))
        self.confidences.append(confidence)

    def spend(self, usage: Usage, samples: int, cost: float | None) -> None:
        self.spent.update(usage.model_dump() | {"samples": samples, "cost": cost or 0})
        self.priced &= cost is not None

    def decide(self, strategy: Strategy, votes: Votes, readings: Sequence[Reading]) -> None:
        """Add the next question's finished vote, as a Voter would settle it."""
        index = len(self.picks)
        question = self.graded.questions[index]
        decision = Decisions(strategy, self.graded.answers[index], readings).decide(votes)
        if (choice := decision.choice) is None:
            choice = question.class_of_set(decision.members)
        # A draft takes longer than the vote, so it is skipped if the leader cannot be outnumbered.
        classes = ((question.candidates[each], count) for each, count in votes.counts.items())
        answers = sum(n for each, n in classes if not (each.declined or each.not_in_context))
        if choice == UNREADABLE or len(votes.ballots) - answers <= votes.counts[choice]:
            self.add(choice, _POLICY.confidence(decision.evidence), withheld=False)
        else:
            result = settle(_draft(question, votes, choice, decision.evidence), _POLICY)
            self.add(choice, result.confidence, result.abstain_reason == "unreadable")

    @cached_property
    def scores(self) -> list[float]:
        """Return the share of the picks that are right, for each labelled question."""
        return [_share(self.picks[i], correct) for i, correct in self.graded.labelled.items()]

    @cached_property
    def stated(self) -> list[float]:
        """Return the confidence on each labelled question. A baseline states none."""
        return at(self.confidences, self.graded.labelled) if self.confidences else []

    @property
    def accuracy(self) -> float:
        return fmean(self.scores)

    @property
    def auroc(self) -> float | None:
        return auroc(self.stated, self.scores) if self.stated else None

    def agreement(self, other: StrategyRun) -> float:
        """Return the share of the questions on which the two runs give the same answer."""
        return fmean(map(_share, self.picks, other.picks))

    def mean(self, *spent: str) -> float:
        return sum(self.spent[key] for key in spent) / len(self.picks)

    @property
    def tokens(self) -> float:
        return self.mean("input_tokens", "output_tokens")

    @property
    def cost(self) -> float | None:
        """Return the dollars per question, or None if a price is unknown."""
        return self.mean("cost") if self.priced else None

    @property
    def identity(self) -> dict[str, Any]:
        """Return the fields that name it in a table."""
        models = self.setup.models
        together = len(models) > 1 and list(models) == self.graded.recording.models
        return {
            "strategy": self.name,
            "models": "all" if together else ", ".join(models),
            "prompt": prompt_name(self.setup.reasoning),
        }

    def __str__(self) -> str:
        """Name it in a sentence, with the models and the prompt where those tell it apart."""
        name = self.name
        if list(self.setup.models) != self.graded.recording.models:
            name += f" of {', '.join(self.setup.models)}"
        if len({key.reasoning for key in self.graded.main_keys}) > 1:
            name += f" with the {prompt_name(self.setup.reasoning)} prompt"
        return name


def _share(picks: Sequence[int], wanted: Container[int]) -> float:
    return sum(map(wanted.__contains__, picks)) / len(picks)


class Bill:
    """Adds up the requests that a replay would make, by model."""

    def __init__(self, graded: GradedRecording) -> None:
        self._recording = graded.recording
        self._requests: dict[str, list[tuple[float, ...]]] = defaultdict(list)

    def add(
        self,
        id: str,
        key: SampleKey,
        records: Sequence[RecordedSample],
        position: int = 0,
        output: float = 0,
    ) -> None:
        """Add a round after `position` samples of its model. `output` replaces its own tokens."""
        size = self._recording.max_n.get(key.model) or len(records)
        for start in range(0, len(records), size):
            part = records[start : start + size]
            prompt = self._recording.prompt_tokens(id, key, position + start, part[0])
            written = output or round(sum([record.output_tokens for record in part]))
            self._requests[key.model].append((len(part), written, *prompt))

    def charge(self, run: StrategyRun) -> StrategyRun:
        """Add the totals to `run`, and return it."""
        for model, requests in self._requests.items():
            samples, output, *prompt = (round(sum(each)) for each in zip(*requests, strict=True))
            usage = Usage(
                requests=len(requests), output_tokens=output, **PromptTokens(*prompt)._asdict()
            )
            price = self._recording.price(model)
            # A model that reports no tokens is free only if its price is zero.
            known = price is not None and (usage.total_tokens or not (price.input or price.output))
            run.spend(usage, samples, price.cost_of(usage) if price and known else None)
        return run


def records_in(graded: GradedRecording, id: str, key: SampleKey) -> list[RecordedSample]:
    held = graded.recording.runs[id][key]
    return [held[position] for position in sorted(held)[: graded.depths[key]]]


def one_sample(graded: GradedRecording, key: SampleKey) -> StrategyRun:
    """Score a single sample as the mean over all samples, which has less variance."""
    setup = Contender(MajorityVote(1, key.temperature), (key.model,), key.reasoning)
    name = "one sample" + f" at temperature {key.temperature:g}" * (key not in graded.main_keys)
    run, bill = StrategyRun(graded, setup, name), Bill(graded)
    run.picks += graded.rows(key)
    for id in graded.ids:
        records = records_in(graded, id, key)
        bill.add(id, key, records[:1], output=fmean([each.output_tokens for each in records]))
    return bill.charge(run)


def run_contender(
    graded: GradedRecording, setup: Contender, seed: int | None = None, replace: bool = False
) -> StrategyRun:
    """Simulate a contender, or replay it through a Voter where it needs more than the classes."""
    strategy, recording = setup.strategy, graded.recording
    needs_voter = (
        describe_strategy(strategy).get("own")
        or getattr(strategy, "probabilities", False)
        or getattr(strategy, "prices", None)
        or recording.judge_replies
    )
    if not needs_voter and seed is None and not replace:
        with suppress(NotRecordedError):  # the replay raises too, and says what is missing
            return simulated(graded, setup)
    run = StrategyRun(graded, setup)
    voter = replaying_voter(recording, **vars(setup), seed=seed, replace=replace)
    for asked, question in zip(offline(recording), graded.questions, strict=True):
        result = voter.ask(asked)
        run.add(question.class_of(result), result.confidence, result.abstain_reason == "unreadable")
        run.spend(result.usage, len(result.samples), result.cost)
    return run


def usual_runs(
    graded: GradedRecording,
    seed: int | None = None,
    replace: bool = False,
    threshold_n: ThresholdN = "drawn",
) -> list[StrategyRun]:
    """Run each default strategy for which every question has enough samples."""
    contenders = []
    for reasoning in dict.fromkeys(key.reasoning for key in graded.main_keys):
        keys = [key for key in graded.main_keys if key.reasoning == reasoning]
        depth = min(graded.depths[key] for key in keys)
        models = [key.model for key in keys]
        usual = _usual_contenders(models, reasoning, depth, keys[0].temperature, threshold_n)
        verified = graded.recording.settings.get("verifier")
        contenders += _with_verifier(usual, every=False) if verified else usual
    contenders += [
        Contender(MajorityVote(depth, key.temperature), (key.model,), key.reasoning)
        for key, depth in graded.depths.items()
        if depth > 1 and key.temperature
    ]
    runs = []
    for contender in _distinct(contenders):
        with suppress(NotRecordedError):
            runs.append(run_contender(graded, contender, seed, replace))
    return runs


def simulated(
    graded: GradedRecording,
    setup: Contender,
    *,
    keep: list[Votes] | None = None,
    strategies: Mapping[int, Strategy] | None = None,
) -> StrategyRun:
    """Run a contender on every question. `keep` collects the votes.

    `strategies` replace the contender's own, by the question's index, for cross-validation.
    """
    run, bill = StrategyRun(graded, setup), Bill(graded)
    config = config_of(replaying_voter(graded.recording, setup.strategy, setup.models))
    readings: list[Reading] = []
    pickers: dict[SampleKey, SamplePicker] = {}

    def draw(index: int, order: Order, position: int) -> list[int]:
        id, question = graded.ids[index], graded.questions[index]
        key = sample_key(setup.models[order.model], order.temperature, setup.reasoning)
        held = graded.recording.runs[id].get(key, {})
        if key not in pickers:
            pickers[key] = SamplePicker(held, rng=None, replace=False)
        if (picked := pickers[key].pick(position, order.n)) is None:
            raise NotRecordedError(f"The recording lacks samples of the question {id!r}.")
        bill.add(id, key, [held[p] for p in picked], position)
        if question.readings is not None:
            readings.extend(question.readings[key][p] for p in picked)
        return list(map(question.classes[key].__getitem__, picked))

    for index, options in enumerate(graded.options):
        readings.clear()
        pickers.clear()
        strategy = (strategies or {}).get(index, setup.strategy)
        decisions = Decisions(strategy, graded.answers[index], readings)
        split = None if graded.questions[index].readings is None else decisions.split
        empty = Votes(setup.models, options=options, prices=lambda: config.typical_prices)
        votes = run_on_classes(strategy, empty, partial(draw, index), split)
        run.decide(strategy, votes, readings)
        if keep is not None:
            keep.append(votes)
    return bill.charge(run)


def _draft(question: GradedQuestion, votes: Votes, choice: int, evidence: Evidence) -> Result[Any]:
    """Write a vote as `settle` takes it. Its samples have no text, which plays no part there."""
    places = {each: place for place, each in enumerate(dict.fromkeys([choice, *votes.counts]))}
    samples: dict[Ballot, Sample[Any]] = {
        ballot: Sample(
            text="",
            model=votes.models[ballot.model],
            candidate=None if ballot.choice is None else places[ballot.choice],
            tool_calls=tuple(question.calls.get(ballot.choice, ())),
        )
        for ballot in dict.fromkeys(votes.ballots)
    }
    return Result(
        answer=question.candidates[choice].answer,
        confidence=0,
        model=next((sample.model for sample in samples.values() if sample.candidate == 0), None),
        candidates=tuple(question.candidates[each] for each in places),
        evidence=evidence,
        samples=tuple(map(samples.__getitem__, votes.ballots)),
    )


def votes_of(classes: Sequence[int], options: int | None = None) -> Votes:
    """Return the Votes of one round in which one model gave these classes."""
    ballots = {c: Ballot(0, None if c == UNREADABLE else c) for c in set(classes)}
    rounds = ((Order(0, len(classes), DEFAULT_TEMPERATURE),),)
    return Votes(("",), tuple(map(ballots.__getitem__, classes)), rounds, options)


def leader(votes: Votes) -> int:
    """Return the class that leads a plain majority vote, as both papers count it.

    It leads however many samples were unreadable, where a Voter may abstain.
    """
    return _MAJORITY.verdict(votes).choice if votes.counts else UNREADABLE
