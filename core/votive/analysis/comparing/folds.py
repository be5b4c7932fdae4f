"""Split the labelled questions into folds, so that nothing is scored on what it was fitted to."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import NamedTuple

from votive.analysis.comparing.graded_recording import GradedRecording

FOLDS = 5

Places = Sequence[int]
"""Indexes into `GradedRecording.labelled`, and so into a run's scores."""


class Fold(NamedTuple):
    train: Places
    test: Places


def folds_of(graded: GradedRecording) -> list[Fold]:
    """Deal the questions out in a fixed random order. A repeated question stays in one fold."""
    ids = (graded.ids[index] for index in graded.labelled)
    digests = [graded.recording.digests.get(id, id) for id in ids]
    distinct = list(dict.fromkeys(digests))
    if len(distinct) < 2 * FOLDS:
        return []
    random.Random(0).shuffle(distinct)
    numbers = {digest: place % FOLDS for place, digest in enumerate(distinct)}
    return [
        Fold(
            [place for place, digest in enumerate(digests) if numbers[digest] != fold],
            [place for place, digest in enumerate(digests) if numbers[digest] == fold],
        )
        for fold in range(FOLDS)
    ]


def at(values: Sequence[float], places: Places) -> list[float]:
    return [values[place] for place in places]
