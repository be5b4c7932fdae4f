"""Add the labels to the user's table as new columns."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from votive.answers.base import AnswerType
from votive.labelling.source import Source
from votive.rows import Labelled, answer_text, label_columns
from votive.tables.files import write_table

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


def write_labelled(
    path: Path, source: Source, rows: list[Labelled], answer: AnswerType[Any], prefix: str
) -> str:
    """Write the table. Return the prefix of its new columns, which keeps their names free."""
    columns = label_columns(rows, fields=(answer.schema or {}).get("properties", ()))
    columns["confidence"] = [c if c is None else round(c, 4) for c in columns["confidence"]]
    has_lists = path.suffix.lower() not in (".csv", ".tsv", ".xlsx")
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
    write_table(path, source.table, {prefix + name: cells for name, cells in columns.items()})
    return prefix
