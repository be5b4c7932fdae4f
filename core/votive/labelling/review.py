"""Choose the rows that a person should check, and write their sheet without losing earlier work."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from votive.analysis.datasets.review_sheet import ReviewedRow, read_review
from votive.answers.base import AnswerType
from votive.labelling.table import Source
from votive.result import Labelled, answer_text, plain_answer
from votive.tables.files import naming_rows, write_sheet


class ReviewRow(NamedTuple):
    """Its fields are the sheet's columns."""

    row: int
    why: str
    sample: int | None
    text: str
    label: str
    correct_label: str
    confidence: float | None
    runner_up: str
    reason: str
    note: str
    id: str
    model_label: str
    """The label again, by which a correction that is typed over it shows."""

    @property
    def is_unsure(self) -> bool:
        return self.why not in ("random sample", "reviewed", "repeat")


class Review:
    """The review sheet at `path`, with whatever was typed into it so far."""

    def __init__(self, path: Path, answer: AnswerType[Any]) -> None:
        self.path, self._answer = path, answer
        self._lines = read_review(path) if path.exists() else []
        self._earlier = {row.id: row for row in sorted(self._lines, key=lambda row: bool(row.note))}
        with naming_rows(path):
            self.corrections = {
                id: plain_answer(row.corrected(answer))
                for id, row in self._earlier.items()
                if row.typed
            }
        self._edited: set[str] = set()

    def add_edits(self, edits: Mapping[str, Any]) -> None:
        """Take in the labels that a person changed in the output, for the sheet to keep."""
        self._edited = {id for id in edits if edits[id] != self.corrections.get(id)}
        self.corrections |= edits

    def rows(
        self, source: Source, labels: Mapping[str, Labelled], below: float, sample: int
    ) -> list[ReviewRow]:
        """List the unsure rows, least sure first, then the random sample, then its repeats."""
        # Rows that are equally unsure are listed in the table's order, not in that of the replies.
        sent = filter(labels.__contains__, source.texts)
        voted = {id: labels[id] for id in sent if labels[id].confidence is not None}
        # The rows that an unfinished job happened to reach are no random sample of the table.
        drawn = itertools.takewhile(lambda row: row[0] in labels, source.shuffled_rows())
        picked = list(itertools.islice((row for row in drawn if row[0] in voted), sample))
        places: dict[str, int] = {}
        for place, (id, _) in enumerate(picked, 1):
            places.setdefault(id, place)
        doubts = {
            id: row.confidence or 0
            for id, row in voted.items()
            if row.abstain_reason or (row.confidence or 0) < below
        }
        typed_in = [id for id, row in self._earlier.items() if row.typed or row.note]
        typed_in += sorted(self._edited)
        listed = dict.fromkeys([*sorted(doubts, key=doubts.__getitem__), *places, *typed_in])
        lines = dict(zip(reversed(source.ids), reversed(source.table.lines), strict=True))
        lines |= dict(reversed(picked))
        rows = {}
        for id in filter(source.texts.__contains__, listed):
            vote, earlier = labels.get(id, Labelled()), self._earlier.get(id)
            label, typed = answer_text(vote.guess), earlier.typed if earlier else ""
            # An "ok" may have been said of another label.
            if id in self._edited or (earlier and typed and earlier.label != label):
                typed = answer_text(self.corrections[id])
            doubt = vote.abstain_reason.replace("_", " ").replace("low confidence", "") or "unsure"
            why = doubt if id in doubts else "random sample" if id in places else "reviewed"
            confidence = vote.confidence and round(vote.confidence, 3)
            shown = source.texts[id], label, typed, confidence, answer_text(vote.runner_up)
            rest = vote.reason, earlier.note if earlier else "", id, label
            rows[id] = ReviewRow(lines[id], why, places.get(id), *shown, *rest)
        blank: dict[str, Any] = dict.fromkeys(("correct_label", "reason", "note"), "")
        return [*rows.values()] + [
            rows[id]._replace(row=line, why="repeat", sample=place, **blank)
            for place, (id, line) in enumerate(picked, 1)
            if place != places[id]
        ]

    def already_shows(self, rows: list[ReviewRow]) -> bool:
        """Tell if the file has these rows and votes. While it does, it is left as it is."""
        same = set(map(_shown, self._lines)) == set(map(_shown, rows))
        return same and self.path.exists() and not self._edited

    def write(self, rows: list[ReviewRow], like: Path) -> None:
        if self.path.suffix.lower() == ".xlsx":
            _write_workbook(self.path, rows, self._answer, like)
        else:
            columns = {name: [row[at] for row in rows] for at, name in enumerate(ReviewRow._fields)}
            write_sheet(self.path, columns, like)


def _shown(row: ReviewRow | ReviewedRow) -> tuple[object, ...]:
    return row.id, row.why, row.sample, row.label.strip(), row.confidence
