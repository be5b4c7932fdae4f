"""Run strategies on a graded recording, and track their answers and costs."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from votive.analysis.comparing.contenders import Contender
from votive.analysis.comparing.graded_recording import GradedRecording
from votive.analysis.comparing.replay import offline, replaying_voter
from votive.confidence.agreement import agreement
from votive.engine.rounds import run_on_classes
from votive.recording.contents import RecordedSample, SampleKey, sample_key
from votive.recording.grading import UNREADABLE
from votive.recording.recording import Recording
from votive.recording.replay_backend import NotRecordedError, SamplePicker
from votive.strategies.base import Strategy, evidence_for
from votive.strategies.majority import MajorityVote
from votive.strategies.votes import Order, Votes


@dataclass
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

    @property
    def votes(self) -> bool:
        return self.strategy is not None and self.strategy.budget(len(self.models)) > 1

    def scores(self, wanted: Sequence[Collection[int] | None]) -> list[float]:
        """Return the share of picks in `wanted` for each question, skipping those with None."""
        return [
            sum(map(classes.__contains__, picks)) / len(picks)
            for picks, classes in zip(self.picks, wanted, strict=True)
            if classes is not None
        ]

    def add_cost(
        self,
        recording: Recording,
        id: str,
        key: SampleKey,
        records: Sequence[RecordedSample],
        position: int = 0,
    ) -> None:
        """Add the cost of a round that follows `position` earlier samples of the same model."""
        requests = -(-len(records) // (recording.max_n.get(key.model) or len(records)))
        prompts = recording.prompt_tokens(id, key, position, records[0].request, requests)
        self.spent["samples"] += len(records)
        self.spent["requests"] += requests
        self.spent["input_tokens"] += prompts
        self.spent["output_tokens"] += round(sum([record.output_tokens for record in records]))


def records_in(graded: GradedRecording, id: str, key: SampleKey) -> list[RecordedSample]:
    held = graded.recording.runs[id][key]
    return [held[position] for position in sorted(held)[: graded.depths[key]]]


def one_sample(graded: GradedRecording, key: SampleKey) -> StrategyRun:
    """Score a single sample as the mean over all samples, which has less variance."""
    strategy = MajorityVote(1, key.temperature)
    name = "one sample" + f" at temperature {key.temperature:g}" * (key not in graded.main_keys)
    run = StrategyRun(name, (key.model,), key.reasoning, strategy, list(graded.rows(key)))
    output = 0.0
    for id in graded.ids:
        records = records_in(graded, id, key)
        run.add_cost(graded.recording, id, key, records[:1])
        output += fmean([record.output_tokens for record in records])
    run.spent["output_tokens"] = round(output)
    return run


def replayed(
    graded: GradedRecording, contender: Contender, seed: int | None = None, replace: bool = False
) -> StrategyRun:
    """Run a contender through a Voter with replay backends."""
    recording, run = graded.recording, _empty_run(contender)
    voter = replaying_voter(
        recording,
        contender.strategy,
        contender.models,
        seed=seed,
        replace=replace,
        reasoning=contender.reasoning,
    )
    for example, question in zip(recording.examples.values(), graded.questions, strict=True):
        result = voter.ask(offline(example))
        run.picks.append([question.class_of(result)])
        run.confidences.append(result.confidence)
        run.spent.update(result.usage.model_dump(), samples=len(result.samples))
        run.spent.update({"cost": result.cost or 0})
    return run


def simulated(
    graded: GradedRecording,
    contender: Contender,
    *,
    replace: bool = False,
    keep: list[Votes] | None = None,
) -> StrategyRun:
    """Run a contender on the graded classes, which is faster. `keep` collects the votes."""
    run, rng = _empty_run(contender), random.Random(0) if replace else None
    for index in range(len(graded.ids)):
        votes = _simulate(graded, index, contender, run, rng)
        choice, confidence = UNREADABLE, 0.0
        if votes.counts:
            verdict = contender.strategy.verdict(votes)
            choice, confidence = verdict.choice, agreement(evidence_for(verdict, votes))
        run.picks.append([choice])
        run.confidences.append(confidence)
        if keep is not None:
            keep.append(votes)
    return run


def _simulate(
    graded: GradedRecording,
    index: int,
    contender: Contender,
    run: StrategyRun,
    rng: random.Random | None,
) -> Votes:
    recorded, classes = (
        graded.recording.runs[graded.ids[index]],
        graded.questions[index].classes,
    )
    pickers: dict[SampleKey, SamplePicker] = {}

    def pick(order: Order, position: int) -> list[int]:
        key = sample_key(contender.models[order.model], order.temperature, contender.reasoning)
        if key not in pickers:
            pickers[key] = SamplePicker(recorded.get(key, {}), rng, rng is not None)
        if (picked := pickers[key].pick(position, order.n)) is None:
            raise NotRecordedError(f"The recording lacks samples for {run.name}.")
        held, by_position = recorded[key], classes[key]
        run.add_cost(graded.recording, graded.ids[index], key, [held[p] for p in picked], position)
        return [by_position[p] for p in picked]

    return run_on_classes(
        contender.strategy, Votes(contender.models, options=graded.options[index]), pick
    )


def _empty_run(contender: Contender) -> StrategyRun:
    return StrategyRun(
        contender.strategy.describe(), contender.models, contender.reasoning, contender.strategy
    )
