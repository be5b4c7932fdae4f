"""Compute both papers' statistics of one model's samples, by sample count."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from statistics import fmean
from typing import Any

from votive.analysis import intervals
from votive.analysis.graded import GradedRecording
from votive.analysis.papers import diversity
from votive.analysis.runs import Contender, ThresholdN, leader, prompt_name, simulated, votes_of
from votive.result import as_text
from votive.storage.grading import UNREADABLE, answer_type
from votive.storage.recording import SampleKey
from votive.storage.replay_backend import NotRecordedError
from votive.strategies.adaptive import AdaptiveTemperature
from votive.strategies.base import Votes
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
        self._rows = [tuple(row) for row in graded.rows(key)]
        # Classes are numbered from 0 in each question, so the same few short votes keep coming up.
        self._leader = cache(lambda classes: leader(votes_of(classes)))
        self._final = list(map(votes_of, self._rows, graded.options))
        self._entropies = [entropy(votes, 0) for votes in self._final]
        self._labelled = [
            (self._rows[i], graded.questions[i].correct or frozenset()) for i in graded.labelled
        ]
        self._name = {"model": key.model, "prompt": prompt_name(key.reasoning)}
        self.winners = list(map(leader, self._final))
        """The class that wins each question's vote of all the samples."""

    def scores(self, size: int) -> list[float]:
        """Return each labelled question's mean accuracy over its disjoint votes of `size`."""
        starts = range(0, self.depth - size + 1, size)
        return [
            sum(self._leader(row[start : start + size]) in correct for start in starts)
            / len(starts)
            for row, correct in self._labelled
        ]

    def accuracy(self, size: int) -> float | None:
        return fmean(scores) if (scores := self.scores(size)) else None

    def dependency(self) -> Row:
        one, vote = self.scores(1), self.scores(self.depth)
        return {
            **self._name,
            "temperature": self.key.temperature,
            "samples": self.depth,
            "one_sample": self.accuracy(1),
            "vote": self.accuracy(self.depth),
            **(intervals.difference(vote, one).fields("gain") if one else {"gain": None}),
            "nmi": diversity.nmi(self._answers),
            "rho": diversity.rho(self._right(self.depth), self.depth),
        }

    def dependency_by_samples(self) -> Iterator[Row]:
        """Yield NMI and rho as the first so many samples estimate them."""
        most = min(self.depth, _NMI_SAMPLES)
        for size in sorted({*(n for n in _DEPENDENCY_SIZES if n < most), most} - {1}):
            yield {
                **self._name,
                "samples": size,
                "nmi": diversity.nmi([row[:size] for row in self._answers]),
                "rho": diversity.rho(self._right(size), size),
            }

    def certainty(self) -> Row:
        certainties = [-self._entropies[i] for i in self._graded.labelled]
        return {
            **self._name,
            "unreadable": fmean(row.count(UNREADABLE) for row in self._rows) / self.depth,
            "entropy": fmean(self._entropies),
            "margin": fmean(votes.margin for votes in self._final),
            "entropy_auroc": intervals.auroc(certainties, self.scores(self.depth)),
            "converges_at": self._convergence(),
        }

    def by_temperature(self) -> Row:
        return {
            **self._name,
            "temperature": self.key.temperature,
            "samples": self.depth,
            "accuracy": self.accuracy(self.depth),
            "margin": fmean(votes.margin for votes in self._final),
            "converges_at": self._convergence(),
        }

    def by_samples(self) -> Iterator[Row]:
        for size in sorted({1, 3, *range(_STEP, self.depth, _STEP), self.depth}):
            if size <= self.depth:
                early = [votes_of(row[:size]) for row in self._rows]
                pairs = list(zip(self.winners, early, strict=True))
                yield {
                    **self._name,
                    "temperature": self.key.temperature,
                    "samples": size,
                    "accuracy": self.accuracy(size),
                    "same_winner": fmean(final == leader(votes) for final, votes in pairs),
                    "in_top_two": fmean(final in _top_two(votes) for final, votes in pairs),
                }

    def by_entropy(self) -> Iterator[Row]:
        scores = dict(zip(self._graded.labelled, self.scores(self.depth), strict=True))
        ends = list(_ENTROPY_BANDS.values())
        bands = [bisect_left(ends, value) for value in self._entropies]
        for number, band in enumerate(_ENTROPY_BANDS):
            if members := [i for i, own in enumerate(bands) if own == number]:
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

        early = [votes_of(classes[:_STEP]).margin for classes in self._rows]
        n = _STEP if threshold_n == "drawn" else self.depth
        moves = [strategy.direction(margin, n) for margin in early]
        yield row("fixed", moves, [votes.margin for votes in self._final])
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
        before = None
        for size in range(_STEP, self.depth + 1, _STEP) if self._labelled else ():
            now = sum(self._leader(row[:size]) in correct for row, correct in self._labelled)
            if now == before:
                return size
            before = now
        return None

    def _right(self, size: int) -> list[int]:
        """Count the right ones among each labelled question's first `size` samples."""
        return [sum(map(correct.__contains__, row[:size])) for row, correct in self._labelled]

    @cached_property
    def _answers(self) -> list[list[Hashable]]:
        return list(self._labels())

    def _labels(self) -> Iterator[list[Hashable]]:
        """Yield answers in a form that is comparable across questions, such as option letters."""
        examples = self._graded.recording.examples.values()
        for example, question, row in zip(
            examples, self._graded.questions, self._rows, strict=True
        ):
            letters = {as_text(o): label for label, o in answer_type(example).labels.items()}
            names: dict[int, Hashable] = {UNREADABLE: None}
            for choice in set(row) - {UNREADABLE}:
                text = question.text_of(choice)
                names[choice] = letters.get(text, text.casefold())
            yield [names[choice] for choice in row[:_NMI_SAMPLES]]


def _top_two(votes: Votes) -> list[int]:
    return [choice for choice, _ in votes.counts.most_common(2)] or [UNREADABLE]
