"""Pick one of N replies by its wording, as a baseline (Tong et al., "Diversity Matters").

They cost as much as a vote of N, so they show whether the vote itself is what helps.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from votive.analysis.comparing.graded_recording import GradedRecording
from votive.analysis.comparing.strategy_runs import Bill, StrategyRun, records_in
from votive.sample import Sample
from votive.storage.contents import SampleKey
from votive.storage.grading import UNREADABLE

_FEATURES = ("pivot words", "length", "lexical diversity", "all three")
_WORD = re.compile(r"\w+")
# Phrases that show a reply reconsidering its reasoning.
_PIVOT = re.compile(
    r"\b(?:alternatively|however|wait|actually|instead|hmm|on the other hand|on second thought"
    r"|double.check|let(?: me| us|['’]s) (?:check|verify|re-?check|reconsider|think|try))\b"
)


def best_of_n(graded: GradedRecording, key: SampleKey) -> list[StrategyRun]:
    """For each feature, pick the readable reply that scores highest. The first wins a tie."""
    runs = [
        StrategyRun(f"best of {graded.depths[key]} by {name}", (key.model,), key.reasoning, None)
        for name in _FEATURES
    ]
    bill = Bill(graded.recording)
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
