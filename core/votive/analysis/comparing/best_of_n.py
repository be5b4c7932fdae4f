"""Baselines that pick one of N replies by how it is written (Tong et al., "Diversity Matters").

They cost as much as a vote of N, so they show whether the vote itself is what helps.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from votive.analysis.comparing.graded_recording import Study
from votive.analysis.comparing.strategy_runs import Trial, takes_in
from votive.recording.grading import UNREADABLE
from votive.recording.recording import Cell
from votive.sample import Sample

_FEATURES = ("pivot words", "length", "lexical diversity", "all three")
_WORD = re.compile(r"\w+")
# Phrases with which a reply turns back on itself.
_PIVOT = re.compile(
    r"\b(?:alternatively|however|wait|actually|instead|hmm|on the other hand|on second thought"
    r"|double.check|let(?: me| us|['’]s) (?:check|verify|re-?check|reconsider|think|try))\b"
)


def best_of_n(study: Study, cell: Cell) -> list[Trial]:
    """For each feature, the readable reply that has most of it; of equal ones, the first."""
    trials = [
        Trial(f"best of {study.depths[cell]} by {name}", (cell.model,), cell.reasoning, None)
        for name in _FEATURES
    ]
    for id, classes in zip(study.ids, study.rows(cell), strict=True):
        takes = takes_in(study, id, cell)
        readable = [i for i, choice in enumerate(classes) if choice != UNREADABLE]
        columns = list(zip(*(_features(takes[i].sample) for i in readable), strict=True))
        columns.append(tuple(map(sum, zip(*map(_rescaled, columns), strict=True))))
        for number, trial in enumerate(trials):
            scores = columns[number] if readable else ()
            best = classes[readable[scores.index(max(scores))]] if readable else UNREADABLE
            trial.picks.append([best])
            trial.charge(study.recording, id, cell, takes)
    return trials


def _features(sample: Sample[Any]) -> tuple[float, float, float]:
    text = f"{sample.reasoning or ''} {sample.text}".lower()
    words = _WORD.findall(text)
    return len(_PIVOT.findall(text)), len(words), len(set(words)) / max(len(words), 1)


def _rescaled(values: Sequence[float]) -> list[float]:
    """From 0 to 1 within the question, so that the features weigh the same."""
    low, high = min(values), max(values)
    return [(value - low) / (high - low or 1) for value in values]
