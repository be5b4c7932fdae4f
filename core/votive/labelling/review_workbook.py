"""Lay out the review sheet as a workbook, with a list to pick labels from and instructions."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from votive.answers.base import AnswerType, SetAnswerType
from votive.answers.structured import Structured
from votive.result import as_text
from votive.support.files import replacing

_WIDTHS = {"text": 60, "correct_label": 22, "reason": 60, "note": 22}
_WIDEST_LABEL = 36
_LINE_HEIGHT, _HIGHEST_ROW = 15, 409


def _write_workbook(path: Path, rows: list[ReviewRow], answer: AnswerType[Any], like: Path) -> None:
    """Lay out the sheet as a workbook, with a list to pick labels from and instructions."""
    from openpyxl.styles import Alignment, PatternFill
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    from votive.tables.workbook_writing import new_sheet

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
    from votive.tables.workbook_writing import BOLD, put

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
