"""Choose a table file's reader by its content, and its writer by its extension."""

from __future__ import annotations

import gzip
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from votive.errors import ConfigError, FileError, VotiveError
from votive.support.checks import require_extra
from votive.support.files import decode_text, file_errors, read_bytes, replacing
from votive.tables.delimited import Dialect, read_delimited, write_delimited
from votive.tables.json_records import looks_like_json, read_json, write_json
from votive.tables.table import BadRowError, DataTable, HeaderRank, NewColumns

MAX_PARQUET_BYTES = 2_000_000_000
WRITTEN = (".csv", ".tsv", ".xlsx", ".xlsm", ".parquet", ".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm")

_ZIP, _OLE, _PARQUET, _GZIP = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1", b"\x1f\x8b"


def read_table(
    file: str | os.PathLike[str],
    what: str,
    rank: HeaderRank,
    *,
    limit: int,
    sheet: str | None = None,
    trim: bool = False,
    lone: str = "row",
    encoding: str | None = None,
    maybe_list: bool = False,
) -> DataTable:
    """Read a table of at most `limit` bytes. `what` names the file in errors.

    `rank` finds the header and the sheet. `trim` drops the spaces around the cells of a text file,
    and `lone` names the column of a JSON list of strings. With `maybe_list`, a text file may hold
    one text a line. A bad row raises BadRowError.
    """
    path, name = Path(os.path.expanduser(file)), f"the {what} {os.fspath(file)!r}"
    suffixes = [suffix.lower() for suffix in path.suffixes]
    with file_errors(f"read {name}"):
        magic, size = b"", path.stat().st_size
        if path.is_file():  # a pipe can be read only once
            with path.open("rb") as opened:
                magic = opened.read(4)
    is_parquet = magic == _PARQUET and not {".csv", ".tsv"} & {*suffixes}
    if size > (most := MAX_PARQUET_BYTES if is_parquet else limit):
        raise FileError(f"Cannot read {name}: it is over the limit of {most / 1e6:g} MB.")
    if magic in (_ZIP, _OLE):
        require_extra("tables", "Reading a workbook", "openpyxl", "python_calamine")
        from votive.tables.workbooks import read_spreadsheet, read_workbook

        other = magic == _OLE or path.suffix.lower() in (".ods", ".xlsb")
        with _unless_damaged(name, "plain text, nor a workbook that opens without a password"):
            return (read_spreadsheet if other else read_workbook)(path, rank, sheet)
    if sheet is not None:
        raise ConfigError(f"--sheet goes with a workbook, and {name} is not one.")
    if is_parquet:
        require_extra("tables", "Parquet", "pyarrow")
        from votive.tables.parquet import read_parquet

        with _unless_damaged(name, "a whole Parquet file"):
            return read_parquet(path)
    zipped = magic.startswith(_GZIP)
    data = _unzipped(path, name, limit) if zipped else read_bytes(file, name, limit)
    text, encoding = decode_text(data, name, encoding)
    if text.startswith("\ufeff") and encoding == "utf-8":
        text, encoding = text[1:], "utf-8-sig"
    suffix = next((each for each in reversed(suffixes) if each != ".gz"), "")
    if looks_like_json(text) or {".json", ".jsonl", ".ndjson"} & {*suffixes}:
        return read_json(text.replace("\r\n", "\n").replace("\r", "\n"), rank, lone)
    return read_delimited(text, encoding, suffix, rank, trim=trim, maybe_list=maybe_list)


@contextmanager
def naming_rows(file: str | os.PathLike[str]) -> Iterator[None]:
    """Turn a BadRowError into a FileError that names the file and the place."""
    try:
        yield
    except BadRowError as error:
        rows = Path(file).suffix.lower() in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".parquet")
        raise FileError(f"{file}, {'row' if rows else 'line'} {error.line}: {error}") from None


def check_format(path: Path, table: DataTable | None = None) -> None:
    """Refuse a format that cannot be written, or that cannot hold `table`."""
    suffix = path.suffix.lower()
    if suffix not in WRITTEN:
        raise ConfigError(f"Cannot write {path}. End its name with one of {', '.join(WRITTEN)}.")
    if suffix == ".parquet":
        require_extra("tables", "Parquet", "pyarrow")
    if suffix in WORKBOOKS:
        require_extra("tables", "Excel", "openpyxl")
    if table is not None and suffix in WORKBOOKS:
        from votive.tables.workbooks import check_fits

        check_fits(path, table)
    elif table is not None:
        table.check_computed(range(len(table.columns)))


def write_table(path: Path, table: DataTable, new: NewColumns, like: Path | None = None) -> None:
    """Write `table` with `new` columns after its own. If that fails, an earlier file stays.

    The file is no more readable than `like`.
    """
    suffix = path.suffix.lower()
    with replacing(path, "table", like) as draft:
        if suffix in WORKBOOKS:
            from votive.tables.workbooks import write_workbook

            write_workbook(draft, table, new)
        elif suffix == ".parquet":
            from votive.tables.parquet import write_parquet

            write_parquet(draft, table, new)
        elif suffix in (".csv", ".tsv"):
            write_delimited(draft, table, new, suffix)
        else:
            write_json(draft, table, new, lines=suffix != ".json")


def write_sheet(path: Path, columns: NewColumns, like: Path) -> None:
    """Write a table for a person to fill in. With a byte-order mark, Excel opens CSV as UTF-8."""
    bom = not all(str(cell).isascii() for cells in columns.values() for cell in cells)
    lines = range(2, len(next(iter(columns.values()))) + 2)
    dialect = Dialect(",", "utf-8-sig" if bom else "utf-8")
    write_table(path, DataTable([], [[] for _ in lines], lines, source=dialect), columns, like)


@contextmanager
def _unless_damaged(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (VotiveError, MemoryError):
        raise
    except Exception as error:  # each library has errors of its own, and lets others through
        problem = f"it is not {kind} ({error!s:.120})"
        raise FileError(f"Cannot read {name}: {problem}. Save it again.") from None


def _unzipped(path: Path, name: str, limit: int) -> bytes:
    with _unless_damaged(name, "a whole gzip file"), gzip.open(path) as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise FileError(
            f"Cannot read {name}: unpacked, it is over the limit of {limit / 1e6:g} MB."
        )
    return data
