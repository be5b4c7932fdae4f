"""Count majority votes on all questions at once. A row is one question's classes, in order."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from votive.storage.grading import UNREADABLE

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
