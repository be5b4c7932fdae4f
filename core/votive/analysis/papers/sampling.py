"""Compute both papers' statistics of one model's samples, by sample count. Needs numpy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from votive.analysis import intervals
from votive.analysis.contenders import Contender, ThresholdN, prompt_name
from votive.analysis.graded import GradedRecording
from votive.analysis.papers import diversity
from votive.analysis.runs import simulated
from votive.result import as_text
from votive.storage.contents import SampleKey
from votive.storage.grading import UNREADABLE, answer_type
from votive.storage.replay_backend import NotRecordedError
from votive.strategies.adaptive import AdaptiveTemperature
from votive.strategies.base import Ballot, Order, Votes
from votive.strategies.entropy import entropy

Row = dict[str, Any]

_STEP = 5
# The number of pairs grows quadratically, and NMI is stable well before this many samples.
_NMI_SAMPLES = 40
_DEPENDENCY_SIZES = (2, 4, 8, 12, 16)
_ENTROPY_BANDS = {
    "0": 0.0,
    "0 to 0.25": 0.25,
    "0.25 to 0.5": 0.5,
    "0.5 to 0.75": 0.75,
    "0.75 to 1": 1.0,
}


class SampleStatistics:
    """Computes statistics over all questions' samples under one key."""

    def __init__(self, graded: GradedRecording, key: SampleKey) -> None:
        self._graded, self.key, self.depth = graded, key, graded.depths[key]
        self._lists = graded.rows(key)
        self._rows = np.array(self._lists, dtype=np.int64)
        self._final = top_two(self._rows)
        self._right = np.array(
            [
                list(map((graded.questions[i].correct or frozenset()).__contains__, self._lists[i]))
                for i in graded.labelled
            ],
            dtype=bool,
        )
        self._name = {"model": key.model, "prompt": prompt_name(key.reasoning)}

    @property
    def winners(self) -> list[int]:
        """Return the class that wins each question's vote of all the samples."""
        return list(self._final.first.tolist())

    def scores(self, size: int) -> list[float]:
        """Return each labelled question's accuracy with a vote of `size` samples."""
        if not self._graded.labelled:
            return []
        return list(vote_scores(self._rows[self._graded.labelled], self._right, size).tolist())

    def accuracy(self, size: int) -> float | None:
        return fmean(scores) if (scores := self.scores(size)) else None

    def dependency(self) -> Row:
        one, vote = self.scores(1), self.scores(self.depth)
        right = self._right.sum(axis=1).tolist() if one else []
        return {
            **self._name,
            "temperature": self.key.temperature,
            "samples": self.depth,
            "one_sample": self.accuracy(1),
            "vote": self.accuracy(self.depth),
            **(intervals.difference(vote, one).fields("gain") if one else {"gain": None}),
            "nmi": diversity.nmi(self._answers),
            "rho": diversity.rho(right, self.depth),
        }

    def dependency_by_samples(self) -> Iterator[Row]:
        """Yield NMI and rho as the first so many samples estimate them."""
        most = min(self.depth, _NMI_SAMPLES)
        for size in sorted({*(n for n in _DEPENDENCY_SIZES if n < most), most} - {1}):
            right = self._right[:, :size].sum(axis=1).tolist() if self._graded.labelled else []
            yield {
                **self._name,
                "samples": size,
                "nmi": diversity.nmi([row[:size] for row in self._answers]),
                "rho": diversity.rho(right, size),
            }

    def certainty(self) -> Row:
        certainties = [-self._entropies[i] for i in self._graded.labelled]
        return {
            **self._name,
            "unreadable": float((self._rows == UNREADABLE).mean()),
            "entropy": fmean(self._entropies),
            "margin": float(self._final.margin.mean()),
            "entropy_auroc": intervals.auroc(certainties, self.scores(self.depth)),
            "converges_at": self._convergence(),
        }

    def by_samples(self) -> Iterator[Row]:
        final = self._final.first
        for size in sorted({1, 3, *range(_STEP, self.depth, _STEP), self.depth}):
            if size <= self.depth:
                early = top_two(self._rows[:, :size])
                in_top_two = (early.first == final) | (early.second == final)
                yield {
                    **self._name,
                    "temperature": self.key.temperature,
                    "samples": size,
                    "accuracy": self.accuracy(size),
                    "same_winner": float((early.first == final).mean()),
                    "in_top_two": float(in_top_two.mean()),
                }

    def by_entropy(self) -> Iterator[Row]:
        scores = dict(zip(self._graded.labelled, self.scores(self.depth), strict=True))
        bands = np.searchsorted(list(_ENTROPY_BANDS.values()), self._entropies)
        for number, band in enumerate(_ENTROPY_BANDS):
            if members := np.flatnonzero(bands == number).tolist():
                known = [scores[i] for i in members if i in scores]
                accuracy = intervals.share(known).fields("accuracy") if known else {}
                yield {**self._name, "entropy": band, "questions": len(members), **accuracy}

    def directions(self, threshold_n: ThresholdN) -> Iterator[Row]:
        """Yield how adaptive temperature would move after its first phase, and by the end."""
        lowest, highest = AdaptiveTemperature.clamp
        start = self.key.temperature
        if self.depth < _STEP or not lowest <= start <= highest:
            return
        strategy = AdaptiveTemperature(self.depth, start, threshold_n=threshold_n)

        def row(name: str, moves: list[int], margins: list[float]) -> Row:
            counts = Counter(moves)
            shares = (counts[move] / len(moves) for move in (1, 0, -1))
            return {
                **self._name,
                "sampling": name,
                **dict(zip(("warmed", "held", "cooled"), shares, strict=True)),
                "dead_zone": fmean(strategy.direction(m, self.depth) == 0 for m in margins),
            }

        early = top_two(self._rows[:, :_STEP]).margin.tolist()
        n = _STEP if threshold_n == "drawn" else self.depth
        moves = [strategy.direction(margin, n) for margin in early]
        yield row("fixed", moves, self._final.margin.tolist())
        contender = Contender(strategy, (self.key.model,), self.key.reasoning)
        for name, replace in (("adaptive", False), ("adaptive, with replacement", True)):
            kept: list[Votes] = []
            with suppress(NotRecordedError):
                simulated(self._graded, contender, replace=replace, keep=kept)
                ends = [votes.rounds[-1][0].temperature for votes in kept]
                yield row(name, [(t > start) - (t < start) for t in ends], [v.margin for v in kept])
                return

    def _convergence(self) -> int | None:
        """Find the first count at which the last five samples left the accuracy unchanged."""
        if self._graded.labelled:
            rows = self._rows[self._graded.labelled]
            before = None
            for size in range(_STEP, self.depth + 1, _STEP):
                now = vote_scores(rows[:, :size], self._right[:, :size], size).sum()
                if before is not None and abs(now - before) < 1:
                    return size
                before = now
        return None

    @cached_property
    def _entropies(self) -> list[float]:
        rounds = ((Order(0, self.depth, self.key.temperature),),)
        ballots = {c: Ballot(0, None if c < 0 else c) for c in np.unique(self._rows).tolist()}
        return [
            entropy(Votes(("",), tuple(map(ballots.__getitem__, row)), rounds, options), 0)
            for row, options in zip(self._lists, self._graded.options, strict=True)
        ]

    @cached_property
    def _answers(self) -> list[list[Hashable]]:
        return list(self._labels())

    def _labels(self) -> Iterator[list[Hashable]]:
        """Yield answers in a form that is comparable across questions, such as option letters."""
        examples = self._graded.recording.examples.values()
        for example, question, row in zip(
            examples, self._graded.questions, self._lists, strict=True
        ):
            letters = {as_text(o): label for label, o in answer_type(example).labels.items()}
            names: dict[int, Hashable] = {UNREADABLE: None}
            for choice in set(row) - {UNREADABLE}:
                text = question.text_of(choice)
                names[choice] = letters.get(text, text.casefold())
            yield [names[choice] for choice in row[:_NMI_SAMPLES]]


Classes = NDArray[np.int64]


class TopTwo(NamedTuple):
    first: Classes
    second: Classes
    margin: NDArray[Any]


def top_two(rows: Classes) -> TopTwo:
    """Find each row's two leading classes. As in a Voter, the one drawn first wins a tie."""
    questions, samples = rows.shape
    index = np.arange(questions)
    keys = index[:, None] * (rows.max() + 2) + rows + 1
    support = np.bincount(keys.ravel())[keys] * (rows != UNREADABLE)
    leaders, votes = [], []
    for _ in range(2):
        place = support.argmax(axis=1)
        votes.append(support[index, place])
        leaders.append(np.where(votes[-1] > 0, rows[index, place], UNREADABLE))
        support = support * (rows != leaders[-1][:, None])
    return TopTwo(leaders[0], leaders[1], (votes[0] - votes[1]) / samples)


def vote_scores(rows: Classes, right: NDArray[np.bool_], size: int) -> NDArray[Any]:
    """Return each question's accuracy, averaged over its disjoint votes of `size` samples."""
    questions, samples = rows.shape
    used = samples // size * size
    blocks, marks = rows[:, :used].reshape(-1, size), right[:, :used].reshape(-1, size)
    won = (marks & (blocks == top_two(blocks).first[:, None])).any(axis=1)
    scores: NDArray[Any] = won.reshape(questions, -1).mean(axis=1)
    return scores
