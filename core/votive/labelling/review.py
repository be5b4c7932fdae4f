"""Choose the rows that a person should check, and write their sheet without losing earlier work."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from votive.analysis.datasets.review_sheet import ReviewedRow, read_review
from votive.answers.base import AnswerType, SetAnswerType
from votive.answers.structured import Structured
from votive.labelling.files import Source
from votive.result import Labelled, answer_text, as_text, plain_answer
from votive.support.files import replacing
from votive.tables.files import naming_rows, write_sheet

_WIDTHS = {"text": 60, "correct_label": 22, "reason": 60, "note": 22}
_WIDEST_LABEL = 36
_LINE_HEIGHT, _HIGHEST_ROW = 15, 409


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


def _write_workbook(path: Path, rows: list[ReviewRow], answer: AnswerType[Any], like: Path) -> None:
    """Lay out the sheet as a workbook, with a list to pick labels from and instructions."""
    from openpyxl.styles import Alignment, PatternFill
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    from votive.tables.workbooks import new_sheet

    sheet = new_sheet("Review", columns := ReviewRow._fields, rows)
    wrapped = Alignment("left", "top", wrap_text=True)
    to_fill = PatternFill("solid", fgColor="FFF8DC")
    for number, name in enumerate(columns, 1):
        size = sheet.column_dimensions[get_column_letter(number)]
        size.width = _WIDTHS.get(name, min(size.width, _WIDEST_LABEL))
        size.hidden = name == "model_label"
        for line in range(2, len(rows) + 2):
            cell = sheet.cell(line, number)
            cell.alignment = wrapped
            if name == "correct_label":
                cell.fill, cell.number_format = to_fill, "@"
    for line, row in enumerate(rows, 2):  # not every spreadsheet fits the rows to wrapped text
        texts = row.text.split("\n"), row.reason.split("\n")
        lines = max(sum(len(part) // _WIDTHS["text"] + 1 for part in text) for text in texts)
        sheet.row_dimensions[line].height = min(lines * _LINE_HEIGHT, _HIGHEST_ROW)
    listed = _write_help(sheet.parent.create_sheet("Help"), answer)
    if listed and rows:
        several = isinstance(answer, SetAnswerType)
        picker = DataValidation("list", listed, allow_blank=True, showErrorMessage=not several)
        letter = get_column_letter(columns.index("correct_label") + 1)
        picker.add(f"{letter}2:{letter}{len(rows) + 1}")
        sheet.add_data_validation(picker)
    with replacing(path, "review sheet", like) as draft:
        sheet.parent.save(draft)


def _write_help(sheet: Any, answer: AnswerType[Any]) -> str | None:
    """Write the instructions and the options. Return the range that lists those, if any."""
    from votive.tables.workbooks import BOLD, put

    options = [as_text(option) for option in getattr(answer, "options", ())]
    agree = "agree" if "ok" in map(str.casefold, options) else "ok"
    right = "the right label"
    if isinstance(answer, SetAnswerType):
        right = "all the right labels with | between them, or (none)"
    elif isinstance(answer, Structured):
        right = "the wrong fields as name: value; name: value"
    lines: list[tuple[str, ...]] = [
        ("How to review",),
        (f"Under correct_label, type {agree} if the label is right. If not, type {right}.",),
        ("The unsure rows come first, least sure first. Check as many as you like.",),
        ("Rows with a sample number were picked at random, and the error rate rests on them.",),
        ("Check those from number 1 upwards without skipping any: 50 at least, and better all.",),
        ("A repeat needs no check: it counts with the row that has the same text.",),
        ("You may sort and filter. Leave the columns sample and id as they are.",),
    ]
    first = len(lines) + 3
    if options:
        descriptions = answer.for_recording().get("descriptions") or [""] * len(options)
        described = zip(options, descriptions, strict=True)
        lines += [(), ("Labels",), (agree, "The label is right"), *described]
    for line, cells in enumerate(lines, 1):
        for column, text in enumerate(cells, 1):
            put(sheet.cell(line, column), text or None)
    for line in (1, first - 1):
        sheet.cell(line, 1).font = BOLD
    sheet.column_dimensions["A"].width = min(max(map(len, ["", *options])) + 12, 60)
    return f"Help!$A${first}:$A${len(lines)}" if options else None
