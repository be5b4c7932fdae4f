"""What each way of answering chose and spent, question by question."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from votive.analysis.comparing.contenders import Entry
from votive.analysis.comparing.graded_recording import Study
from votive.analysis.comparing.replay import offline, replaying_voter
from votive.confidence.agreement import agreement
from votive.engine.rounds import run_on_classes
from votive.recording.grading import UNREADABLE
from votive.recording.recording import Cell, Recording, Take, cell_of
from votive.recording.replay_backend import Deck, NotRecordedError
from votive.strategies.base import Strategy
from votive.strategies.majority import MajorityVote
from votive.strategies.votes import Order, Votes


@dataclass
class Trial:
    name: str
    models: tuple[str, ...]
    reasoning: bool
    strategy: Strategy | None
    """What to give a Voter for it; None for a baseline that votive does not offer."""
    picks: list[Sequence[int]] = field(default_factory=list)
    """Each question's chosen class; or several, of which it would be any one."""
    confidences: list[float] = field(default_factory=list)
    spent: Counter[str] = field(default_factory=Counter)
    """Totals of samples, requests, input_tokens, output_tokens and cost."""

    @property
    def votes(self) -> bool:
        return self.strategy is not None and self.strategy.budget(len(self.models)) > 1

    def scores(self, wanted: Sequence[Collection[int] | None]) -> list[float]:
        """How often it picks one of the `wanted` classes, for the questions that have some."""
        return [
            sum(map(classes.__contains__, picks)) / len(picks)
            for picks, classes in zip(self.picks, wanted, strict=True)
            if classes is not None
        ]

    def charge(
        self, recording: Recording, id: str, cell: Cell, takes: Sequence[Take], position: int = 0
    ) -> None:
        """Add what a round of these samples costs, after `position` others of the same model."""
        requests = -(-len(takes) // (recording.max_n.get(cell.model) or len(takes)))
        if (prompts := recording.prefill_tokens(id, cell, position)) is None:
            usage = takes[0].bill.usage
            prompts = requests * usage.input_tokens // max(usage.requests, 1)
        self.spent["samples"] += len(takes)
        self.spent["requests"] += requests
        self.spent["input_tokens"] += prompts
        self.spent["output_tokens"] += round(sum([take.output_tokens for take in takes]))


def takes_in(study: Study, id: str, cell: Cell) -> list[Take]:
    run = study.recording.runs[id][cell]
    return [run[position] for position in sorted(run)[: study.depths[cell]]]


def one_sample(study: Study, cell: Cell) -> Trial:
    """The mean over all the samples, which is steadier than any one of them."""
    strategy = MajorityVote(1, cell.temperature)
    name = "one sample" + f" at temperature {cell.temperature:g}" * (cell not in study.main_cells)
    trial = Trial(name, (cell.model,), cell.reasoning, strategy, list(study.rows(cell)))
    output = 0.0
    for id in study.ids:
        takes = takes_in(study, id, cell)
        trial.charge(study.recording, id, cell, takes[:1])
        output += fmean([take.output_tokens for take in takes])
    trial.spent["output_tokens"] = round(output)
    return trial


def replayed(study: Study, entry: Entry, seed: int | None = None, replace: bool = False) -> Trial:
    """Through the real Voter."""
    recording, trial = study.recording, _begin(entry)
    voter = replaying_voter(
        recording,
        entry.strategy,
        entry.models,
        seed=seed,
        replace=replace,
        reasoning=entry.reasoning,
    )
    for example, graded in zip(recording.examples.values(), study.graded, strict=True):
        result = voter.ask(offline(example))
        trial.picks.append([graded.class_of(result)])
        trial.confidences.append(result.confidence)
        trial.spent.update(result.usage.model_dump(), samples=len(result.samples))
        trial.spent.update({"cost": result.cost or 0})
    return trial


def simulated(
    study: Study, entry: Entry, *, replace: bool = False, keep: list[Votes] | None = None
) -> Trial:
    """The same from the graded classes, several times faster. `keep` is given each vote."""
    trial, rng = _begin(entry), random.Random(0) if replace else None
    for index in range(len(study.ids)):
        votes = _simulate(study, index, entry, trial, rng)
        counts, choice, confidence = votes.counts, UNREADABLE, 0.0
        if counts:
            choice = entry.strategy.verdict(votes).choice
            confidence = agreement(counts[choice], len(votes.ballots))
        trial.picks.append([choice])
        trial.confidences.append(confidence)
        if keep is not None:
            keep.append(votes)
    return trial


def _simulate(
    study: Study, index: int, entry: Entry, trial: Trial, rng: random.Random | None
) -> Votes:
    runs, classes = study.recording.runs[study.ids[index]], study.graded[index].classes
    decks: dict[Cell, Deck] = {}

    def deal(order: Order, position: int) -> list[int]:
        cell = cell_of(entry.models[order.model], order.temperature, entry.reasoning)
        if cell not in decks:
            decks[cell] = Deck(runs.get(cell, {}), rng, rng is not None)
        if (dealt := decks[cell].deal(position, order.n)) is None:
            raise NotRecordedError(f"The recording lacks samples for {trial.name}.")
        run, of_cell = runs[cell], classes[cell]
        trial.charge(study.recording, study.ids[index], cell, [run[p] for p in dealt], position)
        return [of_cell[p] for p in dealt]

    return run_on_classes(entry.strategy, Votes(entry.models, options=study.options[index]), deal)


def _begin(entry: Entry) -> Trial:
    return Trial(entry.strategy.describe(), entry.models, entry.reasoning, entry.strategy)
