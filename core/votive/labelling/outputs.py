"""Take in a person's corrections, write a job's review sheet and its output, and report on them."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from votive.engine.config import Config
from votive.labelling.job import JobResults
from votive.labelling.job_file import JobFile
from votive.labelling.review import Review
from votive.labelling.table import Source, final_rows, new_columns
from votive.support.files import as_private_as
from votive.tables.files import write_table

# An uncalibrated vote of four or more samples reaches this if they all agree.
_SURE = 0.8


class Paths(NamedTuple):
    input: Path
    output: Path
    record: Path
    review: Path


def write_outputs(
    paths: Paths,
    known: JobFile,
    source: Source,
    config: Config,
    votes: JobResults,
    prefix: str,
    below: float | None,
    sample: int,
) -> tuple[dict[str, Any], str | None]:
    """Write the review sheet and the output. Return the report, and the first row's failure."""
    # Read them again, as someone may have typed while the job ran.
    review = read_corrections(paths, known, source, config)
    if below is None:
        below = _SURE if config.min_confidence is None else 0
    listed = review.rows(source, votes.labels, below, sample)
    # The sheet goes first, since it is what keeps the corrections that were made in the output.
    if review.already_shows(listed):
        as_private_as(paths.review, paths.input)
    else:
        with known.writing(paths.review, paths.input):
            review.write(listed, paths.input)
    rows = final_rows(source, votes.labels, review.corrections)
    columns = new_columns(paths.output, source, rows, config.answer, prefix)
    column, labels = next(iter(columns)), zip(source.ids, (row.answer for row in rows), strict=True)
    with known.writing_labels(paths.output, paths.input, column, labels):
        write_table(paths.output, source.table, columns, paths.input)
    reasons, earlier = Counter(row.abstain_reason for row in rows), known.copies.get(paths.review)
    return {
        "output": os.fspath(paths.output),
        "recording": os.fspath(paths.record),
        "review": os.fspath(paths.review),
        "earlier_review": earlier and os.fspath(earlier),
        "copies": {os.fspath(path): os.fspath(copy) for path, copy in known.copies.items()},
        "label_column": column,
        "rows": len(rows),
        "labelled": reasons.pop("", 0),
        "unlabelled": dict(reasons.most_common()),
        "reviewed": sum(id in review.corrections for id in source.ids),
        "unsure": sum(row.is_unsure and not row.correct_label for row in listed),
        "sample": sum(row.sample is not None for row in listed),
        "calibrated": config.calibration is not None,
        "spent": None if votes.cost is None and not votes.spent else votes.spent,
        "cost": votes.cost,
        "warnings": [
            {"code": code, "rows": n, "message": votes.warnings[code]}
            for code, n in votes.warned.most_common()
        ],
    }, next((row.note for row in rows if row.abstain_reason == "failed"), None)


def read_corrections(paths: Paths, known: JobFile, source: Source, config: Config) -> Review:
    """Return the review sheet, with the labels that were edited in the output among its own."""
    review = Review(paths.review, config.answer)
    review.add_edits(known.edits(paths.output, source, config.answer, review.corrections))
    return review
