"""Remember a labelling job between runs: its settings, and what it wrote.

A file whose hash is the remembered one holds nothing of a person's, and may be replaced. In any
other, a label that the job did not write is a correction, and a copy is kept of the whole file.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from votive.analysis.datasets.review_sheet import read_correction
from votive.answers.base import AnswerType
from votive.confidence.calibration import Calibration
from votive.errors import VotiveError
from votive.labelling.table import MAX_BYTES, Source, id_of
from votive.rows import answer_text, plain_answer
from votive.storage.descriptions import Spec
from votive.support.files import keep_copy, load_json, save_json
from votive.tables.delimited import Dialect
from votive.tables.files import naming_rows, read_table
from votive.tables.table import BadRowError, header_with, without_guard

FORMAT_VERSION = 1

_MARK_LENGTH = 10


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
    strategy: Spec | None = None
    schema_class: str | None = None
    """The user's own class, which a file may not make votive import."""
    calibration: Calibration | None = None
    min_confidence: float | None = None
    """What `votive calibrate` has left for the next run."""
    hashes: dict[str, str] = Field(default_factory=dict)
    labels: dict[str, tuple[str, str]] = Field(default_factory=dict)
    """For each output, its label column, and a short hash of each text with its label."""


class JobFile:
    """The job whose output is OUT.EXT. `saved` is empty if it has not run before."""

    def __init__(self, output: Path) -> None:
        self.path, self.voter = (output.with_suffix(f".{kind}.json") for kind in ("job", "voter"))
        self.saved = Saved()
        if self.path.exists():
            self.saved = load_json(self.path, "job", FORMAT_VERSION, Saved, MAX_BYTES)
        self.copies: dict[Path, Path] = {}
        """The copy that was kept of each file that this run replaced."""

    @classmethod
    def beside(cls, file: Path) -> JobFile:
        """Find a job by its output, its recording or its review sheet."""
        return cls(file.with_stem(re.sub(r"(?<=.)\.(recording|review)$", "", file.stem)))

    def save(self, like: Path) -> None:
        save_json(self.path, "job", FORMAT_VERSION, self.saved, like)

    @contextmanager
    def writing(self, path: Path, like: Path) -> Iterator[None]:
        """Let the block replace `path`, after copying it if it is not as this job left it."""
        if self._was_changed(path):
            self.copies[path] = keep_copy(path, like)
        yield
        self.saved.hashes[path.name] = _hash(path)
        self.save(like)

    @contextmanager
    def writing_labels(
        self, path: Path, like: Path, column: str, labels: Iterable[tuple[str | None, Any]]
    ) -> Iterator[None]:
        """Do the same for the output, which gets these ids and labels under `column`."""
        marks = "".join({_mark(id, label): None for id, label in labels if id})
        # After a kill, the file may hold the old labels or the new, and neither is a correction.
        _, old = self.saved.labels.get(path.name, ("", ""))
        if old:
            self.saved.labels[path.name] = column, old + marks
            self.save(like)
        with self.writing(path, like):
            yield
            self.saved.labels[path.name] = column, marks

    def edits(
        self, path: Path, source: Source, answer: AnswerType[Any], reviewed: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return the labels that a person changed in the output, by id."""
        if path.name not in self.saved.labels or not self._was_changed(path):
            return {}
        column, marks = self.saved.labels[path.name]
        written = {marks[at : at + _MARK_LENGTH] for at in range(0, len(marks), _MARK_LENGTH)}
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

    def _was_changed(self, path: Path) -> bool:
        return path.is_file() and _hash(path) != self.saved.hashes.get(path.name)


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
