"""Handle a labelling job's files: the table, its copy with labels, and what the job remembers.

A file whose hash is the remembered one holds nothing of a person's, and may be replaced. In any
other, a label that the job did not write is a correction, and a copy is kept of the whole file.
"""

from __future__ import annotations

import hashlib
import itertools
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from votive.analysis.datasets.review_sheet import read_correction
from votive.answers.base import AnswerType
from votive.confidence.calibration import Calibration
from votive.errors import ConfigError, FileError, VotiveError
from votive.result import Labelled, answer_text, label_columns, plain_answer
from votive.support.files import as_private_as, keep_copy, load_json, same_file, save_json
from votive.tables.delimited import Dialect
from votive.tables.files import WORKBOOKS, WRITTEN, check_format, naming_rows, read_table
from votive.tables.table import (
    BadRowError,
    DataTable,
    Rank,
    are_names,
    cell_text,
    header_with,
    without_guard,
)
from votive.voter import Voter, config_of

FORMAT_VERSION = 1
MAX_BYTES = 500_000_000

_MARK_LENGTH = 10
_warn = logging.getLogger("votive").warning


@dataclass(frozen=True)
class Source:
    table: DataTable
    places: list[int]
    """The columns that the model sees."""
    ids: list[str | None]
    """Each row's question, or None for a blank row. Rows with the same text share one."""
    texts: dict[str, str]
    """Each question's text by its id, in the order of the table."""

    def shuffled_rows(self) -> list[tuple[str, int]]:
        """Return each row's id and line, in an order that is random and the same each time.

        A text's first row takes its place from the id, which is a hash, and a repeat from its own.
        """
        seen: Counter[str] = Counter()
        keyed = []
        for id, line in zip(self.ids, self.table.lines, strict=True):
            if id is not None:
                keyed.append((id_of(f"{id} {seen[id]}") if seen[id] else id, id, line))
                seen[id] += 1
        return [(id, line) for _, id, line in sorted(keyed)]


def id_of(text: str) -> str:
    """Name a row by its text alone, so that a job resumes after rows are sorted or added."""
    return "r-" + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def read_source(
    path: Path, columns: Sequence[str], sheet: str | None, header: bool | None, encoding: str | None
) -> Source:
    """Read the rows to label. With numbered `columns`, a `header` of None leaves it to the file."""
    named = header_with(columns)
    by_number = all(name.isdecimal() for name in columns)

    def read(has_header: bool) -> DataTable:
        def rank(cells: Sequence[str]) -> Rank | None:
            filled = sum(bool(cell.strip()) for cell in cells)
            if not has_header or not filled:
                return None
            return (filled > 1,) if by_number else named(cells)

        options: dict[str, Any] = {"encoding": encoding, "maybe_list": set(columns) == {"1"}}
        return read_table(path, "table", rank, limit=MAX_BYTES, sheet=sheet, lone="text", **options)

    with naming_rows(path):
        table = read(header is not False)
        is_keyed = isinstance(table.source, list) or hasattr(table.source, "schema")
        if by_number and header is None and table.has_header and not is_keyed:
            first = ", ".join(filter(None, table.columns))
            if _has_header(table):
                _warn("Taking %.80r as the header. If it is a row, give --no-header.", first)
            else:
                _warn("Taking %.80r as a row. If it is the header, give --header.", first)
                encoding = table.source.encoding if isinstance(table.source, Dialect) else None
                table = read(False)
        if not table.rows:
            raise FileError(f"{path} has no rows to label.")
        places = [table.position(name, "--text") for name in columns]
        table.check_computed(places)
    if table.source is None and any(type(row[at]) is float for row in table.rows for at in places):
        _warn("%s gives numbers without their formats: 15%% is 0.15. An .xlsx keeps them.", path)
    ids: list[str | None] = []
    texts: dict[str, str] = {}
    for line, row in zip(table.lines, table.rows, strict=True):
        text = table.prompt(line, row, places)
        blank = not text.strip("\ufeff\u200b") or (len(row) > 1 and table.is_filler(row))
        ids.append(id := None if blank else id_of(text))
        if id is not None:
            texts.setdefault(id, text)
    if not texts:
        raise FileError(f"Every row of {path} is blank under {', '.join(columns)}. Check --text.")
    return Source(table, places, ids, texts)


def _has_header(table: DataTable) -> bool:
    """Tell if the first row, read as the header, differs in kind from those below it."""
    if isinstance(own := table.source, Dialect) and own.single and own.suffix != ".csv":
        return False
    for at, name in enumerate(table.columns):
        below = {cell_text(row[at]) for row in table.rows[:1000]} - {""}
        if below and name and all(text[0].isdigit() for text in below) and name[0].isalpha():
            return True
        if name in below and len(below) < len(table.rows[:1000]) / 2:
            return False  # one of the column's few values
    return are_names(table.columns)


_BLANK, _NOT_SENT = Labelled(abstain_reason="blank"), Labelled.of(None)


def final_rows(
    source: Source, labels: Mapping[str, Labelled], corrections: Mapping[str, Any]
) -> list[Labelled]:
    """Return one entry for each row of the table. A reviewer's label replaces the vote's."""
    final = dict(labels)
    for id, answer in corrections.items():
        same = answer_text(answer) == answer_text(labels.get(id, _NOT_SENT).guess)
        note = "Confirmed in review." if same else "Corrected in review."
        final[id] = Labelled(answer, 1.0, note=note)
    return [_BLANK if id is None else final.get(id, _NOT_SENT) for id in source.ids]


def new_columns(
    path: Path, source: Source, rows: list[Labelled], answer: AnswerType[Any], prefix: str
) -> dict[str, list[Any]]:
    """Return the columns to add, the label first, under names that the table does not use."""
    columns = label_columns(rows, fields=(answer.schema or {}).get("properties", ()))
    columns["confidence"] = [c if c is None else round(c, 4) for c in columns["confidence"]]
    has_lists = path.suffix.lower() not in (".csv", ".tsv", *WORKBOOKS)
    for cells in columns.values():
        for at, value in enumerate(cells):
            if value == "":
                cells[at] = None
            elif isinstance(value, list) and not has_lists:
                cells[at] = answer_text(value)
    taken = {name.strip().casefold() for name in source.table.columns}
    others = (f"{prefix}votive{n if n > 1 else ''}_" for n in itertools.count(1))
    prefix = next(
        start
        for start in itertools.chain([prefix], others)
        if taken.isdisjoint((start + name).casefold() for name in columns)
    )
    return {prefix + name: cells for name, cells in columns.items()}


class Saved(BaseModel):
    """The content of OUT.job.json. The Voter is saved beside it, as OUT.voter.json."""

    model_config = ConfigDict(defer_build=True)

    flags: dict[str, str | bool | int | float | list[str]] = Field(default_factory=dict)
    """The flags about the table, the job and the review."""
    output: str = ""
    record: str = ""
    review: str = ""
    """The latest run's files, relative to this one's folder."""
    models: list[str] = Field(default_factory=list)
    schema_class: str | None = None
    """The user's own class, which a file may not make votive import."""
    calibration: Calibration | None = None
    min_confidence: float | None = None
    """What `votive calibrate` has left for the next run."""
    hashes: dict[str, str] = Field(default_factory=dict)
    labels: dict[str, tuple[str, str]] = Field(default_factory=dict)
    """For each output, its label column, and a short hash of each text with its label."""


class JobFile:
    """The job that labels `input` as OUT.EXT. `saved` is empty if it has not run before."""

    def __init__(self, input: Path, output: Path) -> None:
        self.input, self.output = input, output
        sheet = "xlsx" if output.suffix.lower() in (*WORKBOOKS, ".parquet") else "csv"
        kinds = "job.json", "voter.json", "recording.jsonl", f"review.{sheet}"
        self.path, self.voter, self.record, self.review = (
            self.output.with_suffix(f".{kind}") for kind in kinds
        )
        self.saved = Saved()
        if self.path.exists():
            self.saved = load_json(self.path, "job", FORMAT_VERSION, Saved, MAX_BYTES)
        self.copies: dict[str, str] = {}
        """The copy that was kept of each file that this run replaced."""

    @classmethod
    def for_table(cls, input: Path, output: Path | None) -> JobFile:
        if output is None:
            suffix = input.suffix.lower()
            other = ".xlsx" if suffix in (".xlsb", ".xls", ".ods") else ".csv"
            output = input.parent / f"{input.stem}.labelled{suffix if suffix in WRITTEN else other}"
        check_format(output)
        return cls(input, output)

    @classmethod
    def beside(cls, file: Path) -> JobFile:
        """Find a job by its output, its recording or its review sheet."""
        return cls(file, file.with_stem(re.sub(r"(?<=.)\.(recording|review)$", "", file.stem)))

    def place(
        self, record: Path | None, review: Path | None, inputs: Iterable[str | Path | None]
    ) -> None:
        """Take the user's own names, and check that each file can be written, and is no input."""
        self.record, self.review = record or self.record, review or self.review
        if self.review.suffix.lower() not in (".xlsx", ".csv", ".tsv"):
            raise ConfigError("--review names a file that ends in .xlsx, .csv or .tsv.")
        check_format(self.review)
        taken = [self.input, *filter(None, inputs)]
        written = self.output, self.record, self.review, self.path
        for flag, path in zip(("-o", "--record", "--review", "-o"), written, strict=True):
            if clash := next((other for other in taken if same_file(path, other)), None):
                raise ConfigError(f"{flag} {path} would overwrite {clash}. Name another file.")
            if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
                raise FileError(f"{flag} cannot write {path}. Name a file in a folder that exists.")
            taken.append(path)

    def remember(self, voter: Voter, flags: dict[str, Any], schema: str | None) -> None:
        """Save the settings before anything is spent, so that a job that is killed has them too."""
        saved, relative = self.saved, partial(os.path.relpath, start=self.path.parent)
        saved.flags, saved.calibration, saved.min_confidence = flags, None, None
        saved.output = self.output.name
        saved.record, saved.review = relative(self.record), relative(self.review)
        saved.models = list(config_of(voter).names)
        saved.schema_class = None if not schema or schema.lower().endswith(".json") else schema
        with self.writing(self.voter):
            as_private_as(self.voter, self.input)
            voter.save(self.voter)

    def save(self) -> None:
        save_json(self.path, "job", FORMAT_VERSION, self.saved, self.input)

    @contextmanager
    def writing(self, path: Path, keep: bool = False) -> Iterator[None]:
        """Let the block replace `path`, after copying it if it is not as this job left it."""
        if self._was_changed(path) or (keep and path.is_file()):
            self.copies[os.fspath(path)] = os.fspath(keep_copy(path, self.input))
        yield
        self.saved.hashes[path.name] = _hash(path)
        self.save()

    @contextmanager
    def writing_labels(
        self, column: str, ids: Sequence[str | None], rows: Sequence[Labelled]
    ) -> Iterator[None]:
        """Do the same for the output, which gets the labels of these rows under `column`."""
        pairs = zip(ids, rows, strict=True)
        new = {_mark(id, row.answer) for id, row in pairs if id and row.answer is not None}
        name, old = self.output.name, self._marks()
        # After a kill, the file may hold the old labels or the new, and neither is a correction.
        if old:
            self.saved.labels[name] = column, "".join(sorted(old | new))
            self.save()
        # With other settings, a run on some of the rows cannot give the rest their labels again.
        unfinished = any(row.abstain_reason in ("not_sent", "failed") for row in rows)
        with self.writing(self.output, keep=unfinished and not old <= new):
            yield
            self.saved.labels[name] = column, "".join(sorted(new))

    def edits(
        self, source: Source, answer: AnswerType[Any], reviewed: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return the labels that a person changed in the output, by id."""
        path = self.output
        if path.name not in self.saved.labels or not self._was_changed(path):
            return {}
        column, written = self.saved.labels[path.name][0], self._marks()
        edits = {id: label for id, label in reviewed.items() if _mark(id, label) not in written}
        with naming_rows(path):
            for line, id, typed in _labels_in(path, source, column):
                if not typed or _mark(id, typed) in written:
                    continue
                try:
                    label = plain_answer(read_correction(typed, "", answer))
                except VotiveError as error:
                    raise BadRowError(line, str(error).replace(", or ok", "")) from None
                # A spreadsheet may spell a label in its own way, as TRUE or 3.0.
                if _mark(id, label) not in written and edits.setdefault(id, label) != label:
                    raise BadRowError(
                        line,
                        f"The same text is corrected to {answer_text(edits[id])!r:.60} in another "
                        "row or in the review sheet. Keep one correction.",
                    )
        return edits

    def _marks(self) -> set[str]:
        _, marks = self.saved.labels.get(self.output.name, ("", ""))
        return {marks[at : at + _MARK_LENGTH] for at in range(0, len(marks), _MARK_LENGTH)}

    def _was_changed(self, path: Path) -> bool:
        return path.is_file() and _hash(path) != self.saved.hashes.get(path.name)


def files_of(file: Path, sheet: Path | None) -> tuple[JobFile | None, Path, Path | None]:
    """Return the job, the recording and the review sheet that go with one of a job's files."""
    job, kind = JobFile.beside(file), Path(file.stem).suffix
    saved, is_sheet = job.saved, sheet is None and kind == ".review" and file.suffix != ".jsonl"
    if saved.record and (kind in (".review", ".recording") or file.name in saved.labels):
        record = file if kind == ".recording" else file.parent / saved.record
        return job, record, file if is_sheet else sheet or file.parent / saved.review
    return (None, job.record, file) if is_sheet else (None, file, sheet)


def _labels_in(path: Path, source: Source, column: str) -> Iterator[tuple[int, str, str]]:
    """Yield the line, the id and the label of each row of an output that is still recognised."""
    names = [source.table.columns[at] for at in source.places]
    own = source.table.source
    # A spreadsheet may have saved it in another encoding than the input's.
    for encoding in dict.fromkeys([own.encoding if isinstance(own, Dialect) else None, None]):
        try:
            rank = header_with([*names, column])
            table = read_table(path, "output", rank, limit=MAX_BYTES, encoding=encoding)
            *places, at = (table.position(name, "") for name in (*names, column))
        except VotiveError:
            continue  # it is no longer this job's table, and its copy keeps what it holds
        rows = zip(table.lines, table.rows, strict=True)
        found = [(line, id_of(table.prompt(line, row, places)), row[at]) for line, row in rows]
        for line, id, label in found:
            if id in source.texts:
                yield line, id, without_guard(answer_text(label)).strip()
        if all(id in source.texts for _, id, label in found if label):
            return


def _mark(id: str, label: Any) -> str:
    # A spreadsheet keeps 15 digits, and does not tell 3.0 from 3.
    text = f"{label:.15g}" if isinstance(label, float) else answer_text(label).strip()
    return id_of(f"{id} {text}")[-_MARK_LENGTH:]


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
