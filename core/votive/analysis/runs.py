"""Choose the strategies to compare, run them on a graded recording, and track their costs.

Every analysis counts its votes here, and with the engine's own code: its rounds, its decisions and
`settle`. Only the drawing and reading of samples is skipped, as their classes are known. That gives
what a Voter's replay gives, several times faster.
"""

from __future__ import annotations

import dataclasses
import random
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, Literal

from votive.analysis.graded import GradedRecording
from votive.analysis.replaying import offline, replaying_voter
from votive.answers.reader import Reading
from votive.confidence.settle import Policy, settle
from votive.engine.rounds import Decisions, run_on_classes
from votive.errors import ConfigError
from votive.result import Evidence, Result
from votive.sample import Sample, Usage
from votive.storage.descriptions import describe_strategy
from votive.storage.grading import UNREADABLE, GradedQuestion
from votive.storage.recording import RecordedSample, Recording, SampleKey, sample_key
from votive.storage.replay_backend import NotRecordedError, SamplePicker
from votive.strategies.adaptive import AdaptiveTemperature
from votive.strategies.base import DEFAULT_TEMPERATURE, Ballot, Order, Strategy, Votes
from votive.strategies.defaults import DEFAULT_FOR_SEVERAL
from votive.strategies.entropy import EntropySelection
from votive.strategies.majority import MajorityVote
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


def given_contenders(
    strategies: Strategy | Iterable[Strategy], models: Sequence[str], reasoning: bool
) -> list[Contender]:
    listed = list(strategies) if isinstance(strategies, Iterable) else [strategies]
    if not listed or not all(isinstance(strategy, Strategy) for strategy in listed):
        raise ConfigError(
            f"strategies must be a list such as [MajorityVote(8)], not {strategies!r:.80}."
        )
    return distinct(Contender(strategy, tuple(models), reasoning) for strategy in listed)


def usual_contenders(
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


def with_verifier(contenders: Sequence[Contender], *, every: bool) -> list[Contender]:
    """Add verified setups: one sample of each model, and `every` contender or else the last."""
    last = contenders[-1]
    temperature = getattr(contenders[0].strategy, "temperature", DEFAULT_TEMPERATURE)
    ones = (Contender(MajorityVote(1, temperature), (m,), last.reasoning) for m in last.models)
    verified = (*ones, *(contenders if every else [last]))
    return [*contenders, *(dataclasses.replace(each, verify=True) for each in verified)]


def with_other_prompt(contenders: Sequence[Contender], *, every: bool) -> list[Contender]:
    """Add copies with the other prompt style. Adaptive strategies are copied only if `every`."""
    others = (
        dataclasses.replace(contender, reasoning=not contender.reasoning)
        for contender in contenders
        if every or not isinstance(contender.strategy, AdaptiveTemperature)
    )
    return [*contenders, *others]


def distinct(contenders: Iterable[Contender]) -> list[Contender]:
    found: list[Contender] = []
    for contender in contenders:
        if contender not in found:
            found.append(contender)
    return found


def prompt_name(reasoning: bool) -> str:
    return "reasoning" if reasoning else "direct"


@dataclass(eq=False)
class StrategyRun:
    name: str
    models: tuple[str, ...]
    reasoning: bool
    strategy: Strategy | None
    """The strategy to give a Voter, or None for a baseline that votive does not offer."""
    picks: list[Sequence[int]] = field(default_factory=list)
    """Each question's chosen class. Several classes mean that each is equally likely."""
    confidences: list[float] = field(default_factory=list)
    spent: Counter[str] = field(default_factory=Counter)
    """Totals of samples, requests, input_tokens, output_tokens and cost."""
    priced: bool = True
    """False if the cost of any request is unknown."""
    leaders: list[Sequence[int]] = field(default_factory=list)
    """Like `picks`, but with the leading class of a vote that a Voter withholds."""

    verify: bool = False

    @classmethod
    def of(cls, contender: Contender) -> StrategyRun:
        """Start an empty run."""
        strategy, verify = contender.strategy, contender.verify
        name = strategy.describe()
        if verify:
            name = (
                f"{name if strategy.budget(len(contender.models)) > 1 else 'one sample'}, verified"
            )
        return cls(name, contender.models, contender.reasoning, strategy, verify=verify)

    @property
    def contender(self) -> Contender:
        assert self.strategy is not None
        return Contender(self.strategy, self.models, self.reasoning, self.verify)

    @property
    def votes(self) -> bool:
        """Tell if it does more than draw one sample."""
        several = self.strategy is not None and self.strategy.budget(len(self.models)) > 1
        return several or self.verify

    def scores(self, wanted: Sequence[Collection[int] | None]) -> list[float]:
        """Return the share of picks in `wanted` for each question, skipping those with None."""
        return [
            sum(map(classes.__contains__, picks)) / len(picks)
            for picks, classes in zip(self.picks, wanted, strict=True)
            if classes is not None
        ]

    def add(self, leader: int, confidence: float, withheld: bool) -> None:
        """Add the next question's vote."""
        self.leaders.append((leader,))
        self.picks.append((UNREADABLE if withheld else leader,))
        self.confidences.append(confidence)

    @cached_property
    def as_in_papers(self) -> StrategyRun:
        """Return the finished run as both papers score it, in which a vote always answers."""
        return dataclasses.replace(self, picks=self.leaders)

    def plus(self, spent: Counter[str]) -> StrategyRun:
        """Return a copy that has spent this much more."""
        return dataclasses.replace(self, spent=self.spent + spent)

    def add_cost(self, cost: float | None) -> None:
        self.spent.update({"cost": cost or 0})
        self.priced &= cost is not None


class Bill:
    """Adds up the requests that a replay would make, by model."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._totals: dict[str, list[int]] = {}

    def add(
        self, id: str, key: SampleKey, records: Sequence[RecordedSample], position: int = 0
    ) -> None:
        """Add a round that follows `position` earlier samples of the same model."""
        recording, totals = self._recording, self._totals.setdefault(key.model, [0] * 6)
        size = recording.max_n.get(key.model) or len(records)
        totals[0] += len(records)
        for start in range(0, len(records), size):
            sent, cached, written = recording.prompt_tokens(
                id, key, position + start, records[start]
            )
            totals[1] += 1
            totals[2] += sent
            totals[3] += cached
            totals[4] += written
            totals[5] += round(sum([each.output_tokens for each in records[start : start + size]]))

    def set_output_tokens(self, model: str, tokens: int) -> None:
        self._totals[model][5] = tokens

    def charge(self, run: StrategyRun) -> StrategyRun:
        """Add the totals to `run`, and return it."""
        for model, (samples, requests, sent, cached, written, output) in self._totals.items():
            run.spent.update(
                samples=samples, requests=requests, input_tokens=sent, output_tokens=output
            )
            usage = Usage(
                input_tokens=sent,
                cached_tokens=cached,
                cache_write_tokens=written,
                output_tokens=output,
            )
            price = self._recording.price(model)
            # A model that reports no tokens is free only if its price is zero.
            known = price is not None and (usage.total_tokens or not (price.input or price.output))
            run.add_cost(price.cost_of(usage) if price and known else None)
        return run


def records_in(graded: GradedRecording, id: str, key: SampleKey) -> list[RecordedSample]:
    held = graded.recording.runs[id][key]
    return [held[position] for position in sorted(held)[: graded.depths[key]]]


def one_sample(graded: GradedRecording, key: SampleKey) -> StrategyRun:
    """Score a single sample as the mean over all samples, which has less variance."""
    strategy = MajorityVote(1, key.temperature)
    name = "one sample" + f" at temperature {key.temperature:g}" * (key not in graded.main_keys)
    run = StrategyRun(name, (key.model,), key.reasoning, strategy, list(graded.rows(key)))
    bill, output = Bill(graded.recording), 0.0
    for id in graded.ids:
        records = records_in(graded, id, key)
        bill.add(id, key, records[:1])
        output += fmean([record.output_tokens for record in records])
    bill.set_output_tokens(key.model, round(output))
    return bill.charge(run)


def replayed(
    graded: GradedRecording, contender: Contender, seed: int | None = None, replace: bool = False
) -> StrategyRun:
    """Run a contender through a Voter with replay backends."""
    recording, run = graded.recording, StrategyRun.of(contender)
    voter = replaying_voter(
        recording,
        contender.strategy,
        contender.models,
        seed=seed,
        replace=replace,
        reasoning=contender.reasoning,
        verify=contender.verify,
    )
    for asked, question in zip(offline(recording), graded.questions, strict=True):
        result = voter.ask(asked)
        withheld = result.abstain_reason == "unreadable"
        run.add(question.class_of(result), result.confidence, withheld)
        run.spent.update(result.usage.model_dump(), samples=len(result.samples))
        run.add_cost(result.cost)
    return run


def run_contender(
    graded: GradedRecording, contender: Contender, seed: int | None = None, replace: bool = False
) -> StrategyRun:
    """Simulate a contender, or replay it through a Voter where it needs more than the classes."""
    strategy = contender.strategy
    needs_voter = (
        describe_strategy(strategy).get("own")
        or getattr(strategy, "probabilities", False)
        or getattr(strategy, "prices", None)
        or graded.recording.judge_replies
    )
    if needs_voter or seed is not None or replace:
        return replayed(graded, contender, seed, replace)
    try:
        return simulated(graded, contender)
    except NotRecordedError:
        return replayed(graded, contender)  # which raises, and says what is missing


def simulated(
    graded: GradedRecording,
    contender: Contender,
    *,
    replace: bool = False,
    keep: list[Votes] | None = None,
    strategies: Sequence[Strategy] | None = None,
) -> StrategyRun:
    """Run a contender on every question. `keep` collects the votes.

    `strategies` has one for each question, in place of the contender's, for cross-validation.
    """
    run, bill = StrategyRun.of(contender), Bill(graded.recording)
    rng = random.Random(0) if replace else None
    voter = replaying_voter(graded.recording, contender.strategy, contender.models)
    config = config_of(voter)
    for index in range(len(graded.ids)):
        strategy = contender.strategy if strategies is None else strategies[index]
        readings: list[Reading] = []
        decisions = Decisions(strategy, graded.answers[index], readings)
        votes = run_on_classes(
            strategy,
            Votes(
                contender.models,
                options=graded.options[index],
                prices=lambda: config.typical_prices,
            ),
            _drawing(graded, index, contender, bill, rng, readings),
            None if graded.questions[index].readings is None else decisions.split,
        )
        run.add(*outcome(graded, index, strategy, votes, readings))
        if keep is not None:
            keep.append(votes)
    return bill.charge(run)


def outcome(
    graded: GradedRecording,
    index: int,
    strategy: Strategy,
    votes: Votes,
    readings: Sequence[Reading],
) -> tuple[int, float, bool]:
    """Return a finished vote's leading class and confidence, and whether a Voter withholds it."""
    question = graded.questions[index]
    decision = Decisions(strategy, graded.answers[index], readings).decide(votes)
    choice = question.class_of_set(decision.members) if decision.choice is None else decision.choice
    # A draft takes longer than the vote, so none is written where the leader cannot be outnumbered.
    classes = ((question.candidates[each], count) for each, count in votes.counts.items())
    answers = sum(count for each, count in classes if not (each.declined or each.not_in_context))
    if choice == UNREADABLE or len(votes.ballots) - answers <= votes.counts[choice]:
        return choice, _POLICY.confidence(decision.evidence), False
    result = settle(_draft(question, votes, choice, decision.evidence), _POLICY)
    return choice, result.confidence, result.abstain_reason == "unreadable"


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


def _drawing(
    graded: GradedRecording,
    index: int,
    contender: Contender,
    bill: Bill,
    rng: random.Random | None,
    readings: list[Reading],
) -> Callable[[Order, int], list[int]]:
    """Return the function that serves one question's orders. It extends `bill` and `readings`."""
    id, question = graded.ids[index], graded.questions[index]
    recorded = graded.recording.runs[id]
    pickers: dict[SampleKey, SamplePicker] = {}

    def draw(order: Order, position: int) -> list[int]:
        key = sample_key(contender.models[order.model], order.temperature, contender.reasoning)
        if key not in pickers:
            pickers[key] = SamplePicker(recorded.get(key, {}), rng, rng is not None)
        if (picked := pickers[key].pick(position, order.n)) is None:
            raise NotRecordedError(f"The recording lacks samples of the question {id!r}.")
        held, classes = recorded[key], question.classes[key]
        bill.add(id, key, [held[p] for p in picked], position)
        if question.readings is not None:
            readings.extend(question.readings[key][p] for p in picked)
        return [classes[p] for p in picked]

    return draw
