"""Measure how much a model's samples depend on each other (Tong et al., "Diversity Matters").

A vote corrects only errors that differ between samples. If one sample predicts all the others, the
vote adds nothing. NMI measures this without labels, and rho with them.

The paper's baselines pick one of N replies by its wording. They cost as much as a vote of N, so
they show whether the vote itself is what helps.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from votive.analysis.graded import GradedRecording
from votive.analysis.runs import Bill, Contender, StrategyRun, records_in
from votive.errors import InputError
from votive.sample import Sample
from votive.storage.grading import UNREADABLE
from votive.storage.recording import SampleKey
from votive.strategies.standard import MajorityVote
from votive.support.checks import require_extra

_FEATURES = ("pivot words", "length", "lexical diversity", "all three")
_WORD = re.compile(r"\w+")
# Phrases that show a reply reconsidering its reasoning.
_PIVOT = re.compile(
    r"\b(?:alternatively|however|wait|actually|instead|hmm|on the other hand|on second thought"
    r"|double.check|let(?: me| us|['’]s) (?:check|verify|re-?check|reconsider|think|try))\b"
)


@dataclass(frozen=True)
class Dependency:
    """Holds the two measures. Each is None where undefined, and `rho` needs gold answers."""

    nmi: float | None
    """I(X; X') / min(H(X), H(X')) across questions, as the mean over pairs of sample positions."""
    rho: float | None
    """The correlation between two samples of a question being correct."""
    samples: int
    """The number of samples used from each question."""

    def __str__(self) -> str:
        nmi, rho = ("undefined" if v is None else f"{v:z.3f}" for v in (self.nmi, self.rho))
        return f"NMI {nmi}, rho {rho}"


def dependency(
    predictions: Iterable[Iterable[Any]], gold: Iterable[Any] | None = None
) -> Dependency:
    """Measure from one list of sampled answers per question, where None is an unreadable sample.

    Longer lists are cut to the shortest. `gold` has one answer per question: None if it is not
    known, or a list or set if several are right. NMI suits multiple choice; it runs high wherever
    each question has answers of its own, such as numbers.
    """
    require_extra("eval", "dependency", "numpy")
    rows = [_answers(row) for row in _answers(predictions)]
    samples = min(map(len, rows), default=0)
    if samples < 2:
        raise InputError(
            f"dependency needs at least 2 samples of every question, but one has {samples}."
        )
    rows = [[_hashable(answer) for answer in row[:samples]] for row in rows]
    if gold is None:
        return Dependency(nmi(rows), None, samples)
    golds = _answers(gold)
    if len(golds) != len(rows):
        raise InputError(f"There are {len(rows)} questions but {len(golds)} gold answers.")
    right = [
        sum(map(accepted.__contains__, row))
        for row, accepted in zip(rows, map(_accepted, golds), strict=True)
        if accepted
    ]
    return Dependency(nmi(rows), rho(right, samples), samples)


def nmi(rows: Sequence[Sequence[Hashable]]) -> float | None:
    """Return the mean NMI over pairs of positions, skipping any position that never varies."""
    import numpy as np

    def entropy(codes: Any) -> float:
        shares = np.unique(codes, return_counts=True)[1] / len(codes)
        return float(-(shares * np.log(shares)).sum())

    numbers: dict[Hashable, int] = {}
    coded = [[numbers.setdefault(answer, len(numbers)) for answer in row] for row in rows]
    columns = [(c, h) for c in np.array(coded, dtype=np.int64).T.copy() if (h := entropy(c)) > 0]
    values = [
        (h_first + h_second - entropy(first * len(numbers) + second)) / min(h_first, h_second)
        for (first, h_first), (second, h_second) in itertools.combinations(columns, 2)
    ]
    return min(1.0, max(0.0, fmean(values))) if values else None


def rho(right: Sequence[int], samples: int) -> float | None:
    """Return the correlation of correctness, given each question's count of right samples."""
    if samples < 2 or sum(right) in (0, samples * len(right)):
        return None
    p = fmean(right) / samples
    both = fmean(count * (count - 1) for count in right) / (samples * (samples - 1))
    return min(1.0, (both - p * p) / (p * (1 - p)))


def _answers(values: object) -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(
            f"dependency takes one list of answers per question, and a list of gold answers, "
            f"not {values!r:.60}."
        )
    return list(values)


def _accepted(gold: object) -> set[Hashable]:
    """Return the answers that count as right. A list may be several answers, or a single one."""
    several = list(gold) if isinstance(gold, list | set | frozenset) else [gold]
    whole = [gold] if several and isinstance(gold, list) else []
    return set(map(_hashable, several + whole)) - {None}


def _hashable(answer: object) -> Hashable:
    try:
        hash(answer)
    except TypeError:
        return repr(answer)
    return None if answer != answer else answer  # NaN, a data frame's missing value


def best_of_n(graded: GradedRecording, key: SampleKey) -> list[StrategyRun]:
    """For each feature, pick the readable reply that scores highest. The first wins a tie."""
    depth, bill = graded.depths[key], Bill(graded)
    as_costly = Contender(MajorityVote(depth, key.temperature), (key.model,), key.reasoning)
    runs = [StrategyRun(graded, as_costly, f"best of {depth} by {name}") for name in _FEATURES]
    for id, classes in zip(graded.ids, graded.rows(key), strict=True):
        records = records_in(graded, id, key)
        bill.add(id, key, records)
        readable = [i for i, choice in enumerate(classes) if choice != UNREADABLE]
        columns = list(zip(*(_features(records[i].sample) for i in readable), strict=True))
        columns.append(tuple(map(sum, zip(*map(_rescaled, columns), strict=True))))
        for number, run in enumerate(runs):
            scores = columns[number] if readable else ()
            best = classes[readable[scores.index(max(scores))]] if readable else UNREADABLE
            run.picks.append([best])
    return list(map(bill.charge, runs))


def _features(sample: Sample[Any]) -> tuple[float, float, float]:
    text = f"{sample.reasoning or ''} {sample.text}".lower()
    words = _WORD.findall(text)
    return len(_PIVOT.findall(text)), len(words), len(set(words)) / max(len(words), 1)


def _rescaled(values: Sequence[float]) -> list[float]:
    """Scale one question's values to run from 0 to 1, so that the features weigh the same."""
    low, high = min(values), max(values)
    return [(value - low) / (high - low or 1) for value in values]
