"""Read what a reviewer typed into the review sheet of `votive label`.

An error rate can be promised only from rows that were picked without regard to their labels. So
only the sheet's random sample becomes gold answers, and only as far as it was checked in order:
a reviewer who skips the hard rows would otherwise make the model look better than it is.

The sample is drawn from the rows, so a text counts as often as it was drawn, and is checked once.
"""

from __future__ import annotations

import itertools
import json
import logging
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import votive
from votive.analysis.datasets.cells import naming_line, number_gold, spelling, text_of
from votive.answers.base import AnswerType, SetAnswerType
from votive.errors import FileError, InputError
from votive.question import Question
from votive.result import NO_LABELS, as_text
from votive.storage.grading import answer_type, gold_answers
from votive.storage.recording import Example, Recording, as_recording, read_recording
from votive.support.checks import json_or_text
from votive.support.files import FilePath
from votive.tables.files import naming_rows, read_table
from votive.tables.table import BadRowError, DataTable, header_with, matching_columns, without_guard

_AGREEMENTS = ("ok", "agree", "✓", "✔")

_NEEDED = ("sample", "text", "label", "correct_label", "id")
_OPTIONAL = ("note", "why", "confidence", "model_label")
_MAX_BYTES = 500_000_000


class ReviewedRow(NamedTuple):
    line: int
    id: str
    text: str
    sample: int | None
    """The row's place in the random sample, from 1."""
    label: str
    typed: str
    note: str
    why: str
    confidence: float | None
    drawn: int = 1
    """How many rows of the checked sample have this text."""

    def corrected(self, answer: AnswerType[Any]) -> Any:
        """Return the answer that the reviewer gave or agreed with."""
        with naming_line(self.line):
            return read_correction(self.typed, self.label, answer)


def is_review_sheet(table: DataTable) -> bool:
    return all(matching_columns(name, table.columns) for name in _NEEDED)


def read_review(path: FilePath) -> list[ReviewedRow]:
    with naming_rows(path):
        table = read_table(path, "review sheet", header_with(_NEEDED), limit=_MAX_BYTES)
        if not is_review_sheet(table):
            raise FileError(
                f"{path} is not a review sheet of `votive label`, which has the columns "
                f"{', '.join(_NEEDED)}. {table.describe()}"
            )
        return reviewed_rows(table)


def reviewed_rows(table: DataTable) -> list[ReviewedRow]:
    found = {name: matching_columns(name, table.columns) for name in (*_NEEDED, *_OPTIONAL)}
    places = {name: matches[0] for name, matches in found.items() if matches}
    rows = []
    for line, row in zip(table.lines, table.rows, strict=True):
        cell = {name: without_guard(text_of(row[at])) for name, at in places.items()}
        if table.is_filler(row):
            continue
        sample = re.fullmatch(r"(?:(\d{1,9})(?:[.,]0+)?)?", cell["sample"])
        if not cell["id"] and not cell["text"]:
            continue  # a remark or a total below the table
        if sample is None or not cell["id"]:
            raise BadRowError(line, "Its `id` or its `sample` number was changed. Restore it.")
        place = int(sample[1]) if sample[1] else None
        note, why, confidence = (cell.get(name, "") for name in _OPTIONAL[:3])
        number = re.fullmatch(r"[01](?:[.,]\d+)?", confidence)
        rest = note, why, number and float(number[0].replace(",", "."))
        label, typed = cell.get("model_label", cell["label"]), cell["correct_label"]
        if cell["label"] not in ("", label) and meaning(typed, label) in ("", meaning(label, "")):
            typed = cell["label"]  # it was corrected in place
        rows.append(ReviewedRow(line, cell["id"], cell["text"], place, label, typed, *rest))
    return _sharing_corrections(rows)


def _sharing_corrections(rows: list[ReviewedRow]) -> list[ReviewedRow]:
    """Give each row what was typed for any row with the same text."""
    checked = {row.id: row for row in rows if row.typed}
    for row in rows:
        other = checked.get(row.id, row)
        if row.typed and meaning(row.typed, row.label) != meaning(other.typed, row.label):
            problem = f"Row {other.line} of the sheet has the same text and another correction."
            raise BadRowError(row.line, f"{problem} Keep one.")
    return [row._replace(typed=checked.get(row.id, row).typed) for row in rows]


def meaning(typed: str, label: str) -> str:
    """Return the label that a reviewer asks for, in lower case. "ok" asks for `label`."""
    return (label if typed.casefold().rstrip(".!") in _AGREEMENTS else typed).casefold()


def checked_sample(rows: Sequence[ReviewedRow], blank_is_right: bool) -> list[ReviewedRow]:
    """Return each text of the random sample, in order, up to the first that was not checked."""
    sample = {row.sample: row for row in rows if row.sample}
    checked = {
        place: row if row.typed else row._replace(typed=row.label)
        for place, row in sample.items()
        if row.typed or (blank_is_right and row.label)
    }
    gap = next(place for place in itertools.count(1) if place not in checked)
    if len(checked) >= gap or not checked:
        fix = "Type the right label, or ok, under correct_label"
        if gap not in sample:
            raise InputError(
                f"The review sheet has no row with the sample number {gap}. A promise needs the "
                "random sample whole, so restore that row, or label again with --review-sample."
            )
        if not checked or gap <= max(checked) / 2:
            raise BadRowError(
                sample[gap].line,
                f"This row of the random sample is not checked. {fix}, for each row with a sample "
                "number. If you checked them all and marked only errors, give --blank-is-right.",
            )
        logging.getLogger("votive").warning(
            "Using the random sample up to number %d, since number %d is not checked. %s.",
            *(gap - 1, gap, fix),
        )
    drawn = Counter(checked[place].id for place in range(1, gap))
    by_id = {row.id: row for row in checked.values()}
    return [by_id[id]._replace(drawn=count) for id, count in drawn.items()]


def example_of(row: ReviewedRow, answer: AnswerType[Any]) -> Example:
    question = Question(row.text or row.id, id=row.id, answer=answer)
    return Example(question, as_text(row.corrected(answer)), {"label": row.label})


def reviewed_recording(
    path: FilePath, sheet: FilePath, answer: AnswerType[Any] | None, blank_is_right: bool
) -> tuple[Recording, dict[str, int]]:
    """Load a sheet's checked sample with its gold answers, and how often each text was drawn."""
    with naming_rows(sheet):
        rows = checked_sample(read_review(sheet), blank_is_right)
        recording = as_recording(read_recording(path, only={row.id for row in rows}), answer)
        for row in rows:
            if (recorded := recording.examples.get(row.id)) is None:
                raise BadRowError(row.line, f"The recording {path} does not have this row.")
            gold = example_of(row, answer_type(recorded)).gold
            recording.add_question(Example(recorded.question, gold))
    return recording, {row.id: row.drawn for row in rows}


def read_correction(typed: str, label: str, answer: AnswerType[Any]) -> Any:
    """Read what a person typed about `label`: an answer, some fields of one, or "ok"."""
    options = {spelling(as_text(option)): option for option in getattr(answer, "options", ())}
    word = typed.casefold().rstrip(".!")
    if word in _AGREEMENTS and word not in options:
        if not label:
            raise InputError(f"{typed!r} agrees with the label, but this row has none. Type one.")
        typed = label
    if isinstance(answer, votive.Structured):
        return _corrected_object(typed, label, answer)
    if isinstance(answer, votive.Number):
        typed = number_gold(typed, decimal_comma=False)
    if not isinstance(answer, SetAnswerType):
        return _read(typed, answer, options)
    parts = [] if typed.casefold() == NO_LABELS else [part.strip() for part in typed.split("|")]
    if spelling(typed) in options:
        parts = [typed]
    members = (m for part in filter(None, parts) for m in _read(part, answer, options))
    return answer.combine(list({answer.member_key(m): m for m in members}.values()))


def _read(text: str, answer: AnswerType[Any], options: dict[str, Any]) -> Any:
    if spelling(text) in options and isinstance(answer, SetAnswerType):
        return [options[spelling(text)]]
    try:
        value = gold_answers(Example(Question("?", answer=answer), text))[0].value
    except InputError:
        value = None
    if value is None:
        allowed = ", ".join(map(as_text, options.values()))
        wanted = f"one of {allowed:.300}" if options else f"a {type(answer).__name__} answer"
        raise InputError(f"The correction {text!r:.60} is not {wanted}. Type that, or ok.")
    return value


def _corrected_object(typed: str, label: str, answer: AnswerType[Any]) -> Any:
    """Read a whole object as JSON, or changes to the label such as `total: 12.5; paid: true`."""
    if (whole := answer.read(typed)) is not None:
        return whole
    fields = json_or_text(label)
    fields = fields if isinstance(fields, dict) else {}
    changes = re.findall(r"(?s)([\w.]+) *[:=] *(.*?)\s*(?:[;\n]\s*(?=[\w.]+ *[:=])|;?\Z)", typed)
    known = {*fields, *(answer.schema or {}).get("properties", ())}
    for path, text in changes:
        *parents, name = path.split(".")
        if (first := path.partition(".")[0]) not in known:
            raise InputError(f"There is no field {first!r:.60}, only {', '.join(sorted(known))}.")
        inner = fields
        for parent in parents:
            if not isinstance(inner.get(parent), dict):
                inner[parent] = {}
            inner = inner[parent]
        literal = json_or_text(text or "null")
        as_typed = isinstance(inner.get(name), str) and literal is not None
        # If neither form fits yet, the last one stays, and another change may complete the object.
        for value in (text, literal, text) if as_typed else (literal, text, literal):
            inner[name] = value
            if answer.read(json.dumps(fields)) is not None:
                break
    if not changes or (whole := answer.read(json.dumps(fields))) is None:
        raise InputError(
            f"The correction {typed!r:.60} does not fit the schema. Type ok, or the wrong fields "
            "as `name: value; name: value`."
        )
    return whole
