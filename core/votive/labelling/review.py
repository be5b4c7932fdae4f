"""Choose the rows that a person should check, and write their sheet without losing earlier work."""

from __future__ import annotations

import itertools
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from votive.analysis.datasets.review_sheet import ReviewedRow, read_review
from votive.answers.base import AnswerType
from votive.labelling.table import Source
from votive.rows import Labelled, answer_text, plain_answer
from votive.support.files import replacing
from votive.tables.delimited import Dialect
from votive.tables.files import naming_rows, write_table
from votive.tables.table import DataTable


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
    note: str
    id: str

    @property
    def is_unsure(self) -> bool:
        return self.why not in ("random sample", "reviewed")


class Review:
    """The review sheet at `path`, with whatever was typed into it so far."""

    def __init__(self, path: Path, answer: AnswerType[Any]) -> None:
        self.path, self._answer = path, answer
        self._earlier = {row.id: row for row in read_review(path)} if path.exists() else {}
        with naming_rows(path):
            self.corrections = {
                id: plain_answer(row.corrected(answer))
                for id, row in self._earlier.items()
                if row.typed
            }

    def rows(
        self, source: Source, labels: Mapping[str, Labelled], below: float, sample: int
    ) -> list[ReviewRow]:
        """List the unsure rows, least sure first, and then the rest of the random sample."""
        voted = {id: row for id, row in labels.items() if row.confidence is not None}
        # The rows that an unfinished job happened to reach are no random sample of the table.
        drawn = itertools.takewhile(labels.__contains__, source.shuffled_ids())
        picked = itertools.islice(filter(voted.__contains__, drawn), sample)
        places = {id: place for place, id in enumerate(picked, 1)}
        doubts = {
            id: row.confidence or 0
            for id, row in voted.items()
            if row.abstain_reason or (row.confidence or 0) < below
        }
        typed_in = [id for id, row in self._earlier.items() if _has_typing(row)]
        listed = dict.fromkeys([*sorted(doubts, key=doubts.__getitem__), *places, *typed_in])
        lines = dict(zip(reversed(source.ids), reversed(source.table.lines), strict=True))
        rows = []
        for id in filter(source.texts.__contains__, listed):
            vote, earlier = labels.get(id, Labelled()), self._earlier.get(id)
            label, typed = answer_text(vote.guess), earlier.typed if earlier else ""
            if earlier and typed and earlier.label != label:  # "ok" was said of another label
                typed = answer_text(self.corrections[id])
            doubt = vote.abstain_reason.replace("_", " ").replace("low confidence", "") or "unsure"
            why = doubt if id in doubts else "random sample" if id in places else "reviewed"
            confidence = vote.confidence and round(vote.confidence, 3)
            shown = source.texts[id], label, typed, confidence, answer_text(vote.runner_up)
            note = earlier.note if earlier else ""
            rows.append(ReviewRow(lines[id], why, places.get(id), *shown, note, id))
        return rows

    def write(self, rows: list[ReviewRow]) -> Path | None:
        """Write the sheet. If it replaces one that was typed in, return the copy made of that."""
        copy = None
        if any(map(_has_typing, self._earlier.values())):
            if set(map(_shown, self._earlier.values())) == set(map(_shown, rows)):
                return None
            names = (self.path.with_stem(f"{self.path.stem}.old{n}") for n in itertools.count(1))
            copy = next(name for name in names if not name.exists())
            with replacing(copy, "review sheet") as draft:
                shutil.copyfile(self.path, draft)
        if self.path.suffix.lower() == ".xlsx":
            from votive.labelling.review_workbook import write_review_workbook

            write_review_workbook(self.path, ReviewRow._fields, rows, self._answer)
        else:
            # With a byte-order mark, Excel opens it as UTF-8.
            bom = not all(str(cell).isascii() for row in rows for cell in row)
            empty = DataTable([], [[] for _ in rows], (), source=Dialect(",", bom))
            columns = {name: [row[at] for row in rows] for at, name in enumerate(ReviewRow._fields)}
            write_table(self.path, empty, columns)
        return copy


def _shown(row: ReviewRow | ReviewedRow) -> tuple[object, ...]:
    """Return what a run decides about a row. While that stays, so does the reviewer's own file."""
    return row.id, row.why, row.sample, row.label.strip(), row.confidence


def _has_typing(row: ReviewedRow) -> bool:
    return bool(row.typed or row.note)
