"""Run a strategy on graded classes. It gives what a Voter's replay gives, several times faster."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence

from votive.analysis.comparing.contenders import Contender
from votive.analysis.comparing.graded_recording import GradedRecording
from votive.analysis.comparing.replay import replaying_voter
from votive.analysis.comparing.strategy_runs import Bill, StrategyRun, replayed
from votive.answers.reader import Reading
from votive.confidence.settle import agreement
from votive.engine.rounds import Decisions, run_on_classes
from votive.storage.contents import SampleKey, sample_key
from votive.storage.grading import UNREADABLE, answer_type
from votive.storage.replay_backend import NotRecordedError, SamplePicker
from votive.strategies.base import Order, Strategy, Votes, evidence_for
from votive.voter import config_of


def run_contender(
    graded: GradedRecording, contender: Contender, seed: int | None = None, replace: bool = False
) -> StrategyRun:
    """Simulate a contender, or replay it through a Voter where it needs more than the classes."""
    strategy = contender.strategy
    needs_voter = (
        not type(strategy).__module__.startswith("votive.")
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
        decisions = decisions_of(graded, index, strategy, readings)
        votes = run_on_classes(
            strategy,
            Votes(
                contender.models,
                options=graded.options[index],
                prices=lambda: config.typical_prices,
            ),
            _drawing(graded, index, contender, bill, rng, readings),
            decisions.split if decisions else None,
        )
        choice, confidence = outcome(graded, index, strategy, votes, decisions)
        run.picks.append((choice,))
        run.confidences.append(confidence)
        if keep is not None:
            keep.append(votes)
    return bill.charge(run)


def decisions_of(
    graded: GradedRecording, index: int, strategy: Strategy, readings: Sequence[Reading]
) -> Decisions | None:
    """Return the decisions of a question with tools or a set, and None for any other."""
    if graded.questions[index].readings is None:
        return None
    return Decisions(strategy, answer_type(graded.recording.examples[graded.ids[index]]), readings)


def outcome(
    graded: GradedRecording,
    index: int,
    strategy: Strategy,
    votes: Votes,
    decisions: Decisions | None,
) -> tuple[int, float]:
    """Return the winning class of a finished vote, and its uncalibrated confidence."""
    if not votes.counts:
        return UNREADABLE, 0.0
    if decisions is None:
        verdict = strategy.verdict(votes)
        return verdict.choice, agreement(evidence_for(verdict, votes))
    decision = decisions.decide(votes)
    choice = decision.choice
    if choice is None:
        choice = graded.questions[index].class_of_set(decision.members)
    return choice, agreement(decision.evidence) if decision.evidence.votes else 0.0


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
