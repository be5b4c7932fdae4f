"""Find which columns of a table hold the question, the gold answer and the other fields."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from votive.analysis.datasets.cells import holds_bytes, text_of, unpacked
from votive.support.files import FilePath
from votive.tables.delimited import Dialect
from votive.tables.files import read_table
from votive.tables.table import BadRowError, DataTable, Rank, header_with, plain_name

MAX_BYTES = 100_000_000

Columns = Mapping[str, str | Sequence[str]]
"""The user's own column, or columns, for some of the fields in `FLAGS`."""

FLAGS = {
    "question": "--question-column",
    "gold": "--gold-column",
    "options": "--options-column",
    "context": "--context-column",
    "images": "--image-column",
    "id": "--id-column",
}
# Each field's names without case, spaces and punctuation. Of several, the earliest counts.
_NAMES = {
    "question": "question prompt questiontext query problem input questions text sentence ctx",
    "gold": "gold golds goldanswer goldanswers correctanswer expectedanswer answer answers "
    "answerkey expected groundtruth reference target label labels finalanswer",
    "context": "context contexts passage passages",
    "options": "options choices endings",
    "images": "images image imagepath imagepaths imagefile imageurl",
    "id": "id questionid",
    "kind": "kind",
    "solution": "solution",
    "hint": "hint",
    "index": "index",
}
_FIELDS = {name: field for field, names in _NAMES.items() for name in names.split()}
_OPTION_COLUMN = re.compile(r"(?:option|choice|ending)([a-z]|\d+)|([a-z])|op([a-e])")
_IMAGE_COLUMN = re.compile(r"(?:image|img)\d+")
_WRONG_COLUMN = re.compile(r"(?:incorrectanswer|wronganswer|distractor)s?\d*")


class Row(NamedTuple):
    line: int
    fields: dict[str, Any]
    columns: dict[str, Any]
    """The row's values by the file's own column names, apart from images."""
    decimal_comma: bool = False
    """True if the file comes from a spreadsheet that may write 1,5 for one and a half."""
    typed: bool = False
    """True if the file tells the number 1 from the text "1", as JSON and Parquet do."""


class NoQuestionColumnError(BadRowError):
    """No column of a table is known to hold the questions."""


def read_question_table(
    path: FilePath, columns: Mapping[str, list[str]], sheet: str | None, encoding: str | None = None
) -> DataTable:
    has_named = header_with(name for names in columns.values() for name in names)

    def rank(cells: Sequence[str]) -> Rank | None:
        names = [plain_name(cell) for cell in cells]
        fields = {_FIELDS[name] for name in names if name in _FIELDS}
        named = has_named(cells)
        if named is None and "question" not in fields:
            return None
        return (named or (0,))[0], len(fields), sum(map(bool, names)) > 1, "questions" not in names

    return read_table(
        path,
        "questions file",
        rank,
        limit=MAX_BYTES,
        sheet=sheet,
        trim=True,
        lone="question",
        encoding=encoding,
    )


def rows_of(table: DataTable, columns: Mapping[str, list[str]]) -> Iterator[Row]:
    numbered = [
        (line, row)
        for line, row in zip(table.lines, table.rows, strict=True)
        if not table.is_filler(row)
    ]
    if not numbered:
        return
    if not table.has_header and not columns:
        columns = _lettered_layout(table, [row for _, row in numbered])
    mapper = _Mapper(table, columns)
    if "question" not in columns and not mapper.by_field["question"]:
        raise NoQuestionColumnError(
            1,
            f"No column is named 'question'. {table.describe()} Give --question-column and "
            "--gold-column, each with a column's name or number.",
        )
    semicolons = isinstance(table.source, Dialect) and table.source.delimiter == ";"
    typed = isinstance(table.source, list) or hasattr(table.source, "schema")
    for line, row in numbered:
        own = {name: v for name, v in zip(table.columns, row, strict=True) if not holds_bytes(v)}
        yield Row(line, mapper.fields(line, row), own, semicolons, typed)


def _lettered_layout(table: DataTable, rows: Sequence[Sequence[Any]]) -> dict[str, list[str]]:
    """Recognise rows without a header that hold a question, options and a letter, as in MMLU."""
    question, *options = table.columns[:-1] or [""]
    letters = set("ABCDEFGHIJKLMNOPQRSTUVWXYZ"[: len(options)])
    if len(options) > 1 and all(text_of(row[-1]).upper() in letters for row in rows):
        return {"question": [question], "options": options, "gold": table.columns[-1:]}
    return {}


class _Mapper:
    """Picks each field's value from a row: from the columns that the user named, or by name."""

    def __init__(self, table: DataTable, columns: Mapping[str, list[str]]) -> None:
        self._table = table
        self._named = {
            field: [table.position(name, FLAGS[field]) for name in names]
            for field, names in columns.items()
        }
        taken = {at for positions in self._named.values() for at in positions}
        names = {at: plain_name(name) for at, name in enumerate(table.columns) if at not in taken}
        self._names = names
        self.by_field = {
            field: [at for known in listed.split() for at in names if names[at] == known]
            for field, listed in _NAMES.items()
        }
        marks = ((_OPTION_COLUMN.fullmatch(name), at) for at, name in names.items())
        found = {mark[mark.lastindex or 0]: at for mark, at in marks if mark}
        lists = {"a", "b"} <= found.keys() or {"1", "2"} <= found.keys()
        self._options = sorted(found.items(), key=lambda pair: pair[0].zfill(9)) if lists else []
        images = [at for at in names if _IMAGE_COLUMN.fullmatch(names[at])]
        self._images = sorted(images, key=lambda at: names[at].zfill(20))
        self._wrong = [at for at in names if _WRONG_COLUMN.fullmatch(names[at])]
        table.check_computed(taken.union(*self.by_field.values(), found.values()))

    def fields(self, line: int, row: Sequence[Any]) -> dict[str, Any]:
        fields = {name: self._first(line, row, places) for name, places in self.by_field.items()}
        nested = unpacked(fields["question"])
        if isinstance(nested, Mapping) and "stem" in nested:
            fields["question"] = nested["stem"]
            fields["options"] = fields["options"] or nested.get("choices")
        if not fields["options"] and any(text_of(row[at]) for _, at in self._options):
            fields["options"] = [row[at] for _, at in self._options]
            with suppress(ValueError):
                fields["first_option"] = int(self._options[0][0])
        fields["wrong"] = [row[at] for at in self._wrong if text_of(row[at])]
        # A file may give an image's original path beside its content, which is what counts.
        embedded = [row[at] for at in self._names if _is_image(row[at], self._names[at])]
        numbered = [row[at] for at in self._images]
        fields["images"] = embedded or [fields["images"], *numbered]
        for field, places in self._named.items():
            values = [row[at] for at in places]
            if field == "question" and not (len(values) == 1 and isinstance(values[0], list)):
                fields[field] = self._table.prompt(line, row, places)
            else:
                fields[field] = values[0] if len(values) == 1 and field != "images" else values
            if field == "options":
                fields.pop("first_option", None)
        return fields

    def _first(self, line: int, row: Sequence[Any], places: list[int]) -> Any:
        given: dict[str, Any] = {}
        for at in places:
            name = self._names[at]
            if row[at] is not None and given.setdefault(name, row[at]) != row[at]:
                raise BadRowError(line, f"There are two different values for {name!r}. Keep one.")
        return next(iter(given.values()), None)


def _is_image(value: object, name: str) -> bool:
    if isinstance(value, str):
        return value.startswith(("{'bytes': b", "[{'bytes': b"))
    named = re.search("im(?:a?g)|picture|photo|figure", name) is not None
    return holds_bytes(value) and (named or not isinstance(value, bytes))
