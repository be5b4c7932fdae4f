"""Read and write Parquet with pyarrow. A copy keeps the types of the original's columns."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from votive.support.checks import encodable
from votive.tables.table import DataTable, NewColumns, cell_text, distinct_names


def read_parquet(path: Path) -> DataTable:
    with path.open("rb") as file:
        arrow = pq.ParquetFile(file).read()
    rows = [list(row) for row in zip(*map(_values, arrow.columns), strict=True)]
    return DataTable(arrow.column_names, rows, range(1, len(rows) + 1), source=arrow)


def write_parquet(path: Path, table: DataTable, new: NewColumns) -> None:
    arrow = table.source
    if not isinstance(arrow, pa.Table):
        columns = [_array([row[at] for row in table.rows]) for at in range(len(table.columns))]
        arrow = pa.table(columns, names=distinct_names(table.columns))
    for name, values in new.items():
        column = _array(values)
        arrow = arrow.append_column(name, column) if arrow.num_columns else pa.table({name: column})
    with path.open("wb") as file:
        pq.write_table(arrow, file)


def _values(column: Any) -> Any:
    try:
        return column.to_pylist()
    except (ValueError, OverflowError):  # such as nanoseconds, which a datetime cannot hold
        return column.cast(pa.string()).to_pylist()


def _array(values: Sequence[Any]) -> Any:
    """Give a column the type of its values, or make it text if they have several types."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) == 1 or kinds == {int, float}:
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError):
            pass
    return pa.array([None if v is None else encodable(cell_text(v)) for v in values], pa.string())
