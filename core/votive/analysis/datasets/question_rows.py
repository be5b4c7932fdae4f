"""Read the rows of a questions file in JSON Lines, JSON or CSV."""

from __future__ import annotations

import csv
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from votive.errors import FileError, InputError
from votive.support.text_files import read_text

MAX_BYTES = 100_000_000

# Each field's names without case, spaces and punctuation. Of several, the earliest counts.
_NAMES = {
    "question": "question prompt questiontext query problem input questions",
    "gold": "gold golds goldanswer goldanswers correctanswer expectedanswer answer answers "
    "answerkey expected groundtruth reference target label",
    "context": "context contexts passage passages",
    "options": "options choices",
    "images": "images image imagepath imagepaths imagefile imageurl",
    "id": "id questionid",
    "kind": "kind",
}
_FIELDS = {name: field for field, names in _NAMES.items() for name in names.split()}
_OPTION_COLUMN = re.compile(r"(?:option|choice)([a-z]|\d+)|([a-z])")
_HEADER_LINES = 50
# Between JSON values: spaces, commas, and the comments and fences of a pasted file.
_BETWEEN = re.compile(r"(?:[\s,\ufeff\x1e]++|(?:#|//|```).*+)*+")
_WRAPPER = re.compile(r'"(?:questions|data|examples|items|rows|records)"\s*:\s*\[', re.IGNORECASE)


class Row(NamedTuple):
    line: int
    fields: dict[str, Any]
    decimal_comma: bool = False
    """True if the file comes from a spreadsheet that may write 1,5 for one and a half."""


class BadRowError(InputError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


def read_rows(path: Path) -> Iterator[Row]:
    text = _unzipped(path) if path.suffix.lower() == ".gz" else None
    text = read_text(path, "questions file", limit=MAX_BYTES) if text is None else text
    suffixes = {suffix.lower() for suffix in path.suffixes}
    bracketed = re.match(r"[\s\ufeff]*(\{\s*\"|\[\s*[{\"])", text)
    if bracketed or suffixes & {".json", ".jsonl", ".ndjson"}:
        return _json_rows(text)
    return _csv_rows(text)


def _unzipped(path: Path) -> str:
    try:
        with gzip.open(path) as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"unpacked, it is over the limit of {MAX_BYTES / 1e6:g} MB")
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except (OSError, ValueError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"Cannot read the questions file {str(path)!r}: {reason}.") from None


def _plain(name: object) -> str:
    """Normalise a column name by dropping case, punctuation and any remark in brackets."""
    return re.sub(r"\(.*\)|[\W_]", "", str(name)[:200].casefold())


def _fields(line: int, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Map values from normalised column names to field names."""
    given: dict[str, Any] = {}
    for name, value in pairs:
        if name in _FIELDS and given.setdefault(name, value) != value:
            raise BadRowError(line, f"There are two different values for {name!r}. Keep one.")
    fields: dict[str, Any] = {}
    for name, field in _FIELDS.items():
        if name in given:
            fields.setdefault(field, given[name])
    marks = [(m[1] or m[2], v) for name, v in pairs if (m := _OPTION_COLUMN.fullmatch(name))]
    columns = dict(sorted(marks, key=lambda pair: pair[0].zfill(9)))
    if not fields.get("options") and ({"a", "b"} <= set(columns) or {"1", "2"} <= set(columns)):
        options = list(columns.values())
        while options and options[-1] in (None, ""):
            options.pop()
        fields["options"] = options
    return fields


def _json_rows(text: str) -> Iterator[Row]:
    """Yield JSON objects from a stream, a list, or a wrapper such as `{"questions": [...]}`."""
    line, counted = 1, 0

    def row(start: int, value: object) -> Row:
        nonlocal line, counted
        line, counted = line + text.count("\n", counted, start), start
        if isinstance(value, str):
            return Row(line, {"question": value})
        if not isinstance(value, dict):
            raise BadRowError(line, f"A question must be an object, not {value!r:.60}.")
        return Row(line, _fields(line, [(_plain(key), item) for key, item in value.items()]))

    at = _skip(text, 0)
    while at < len(text):
        start = at
        value, at = _decode(text, start)
        wrapper = isinstance(value, dict) and _WRAPPER.search(text, start, at)
        if wrapper and "question" not in map(_plain, value):
            start = wrapper.end() - 1
        if text[start] != "[":
            yield row(start, value)
        else:
            start = _skip(text, start + 1)
            while text[start] != "]":
                value, end = _decode(text, start)
                yield row(start, value)
                start = _skip(text, end)
        at = _skip(text, at)


def _skip(text: str, at: int) -> int:
    match = _BETWEEN.match(text, at)
    return match.end() if match else at


_DECODER = json.JSONDecoder(parse_constant=lambda name: None, strict=False)


def _decode(text: str, start: int) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError) as error:
        # In JSON Lines, a row that is left open shows only on the next line.
        one_line = re.compile(r'\{[ \t]*"').match(text, start) and "\n{" in text
        where = start if one_line else getattr(error, "pos", start)
        reason = getattr(error, "msg", "it is nested too deeply or holds too long a number")
        line = text.count("\n", 0, where) + 1
        raise BadRowError(line, f"This is not valid JSON: {reason}.") from None


def _csv_rows(text: str) -> Iterator[Row]:
    source = io.StringIO(text)
    head = list(itertools.islice(source, _HEADER_LINES))
    if not text.strip():
        return
    skipped, delimiter, names = _header(head)
    body = itertools.chain(head[skipped:], source)
    reader = csv.reader(body, delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t")
    # The limit belongs to the process, and a passage may be longer than its default.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    while True:
        line = skipped + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            problem = 'A quoted cell is not closed properly. Inside one, write a quote as "".'
            raise BadRowError(line, problem) from None
        if len(names) == 1:
            cells = [", ".join(filter(None, cells))]
        cells = [cell.strip() for cell in cells]
        if "".join(cells) in ("", "```") or [_plain(cell) for cell in cells] == names:
            continue
        if any(cells[len(names) :]):
            raise BadRowError(
                line,
                f"The row has {len(cells)} cells, but the header has {len(names)}. Put quotes "
                f"around a cell that holds {delimiter!r}.",
            )
        pairs = list(zip(names, itertools.chain(cells, itertools.repeat("")), strict=False))
        yield Row(line, _fields(line, pairs), delimiter == ";")


def _header(head: list[str]) -> tuple[int, str, list[str]]:
    """Find the early line with the most known fields; return its number, delimiter and names."""
    found = []
    for (number, line), delimiter in itertools.product(enumerate(head, 1), ",;\t|"):
        cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=False), [])
        names = [_plain(cell) for cell in cells]
        fields = {_FIELDS[name] for name in names if name in _FIELDS}
        if "question" in fields:
            rank = len(fields), len(names), "questions" not in names
            found.append((rank, number, delimiter, names))
    if not found:
        raise BadRowError(
            1,
            f"No column is named 'question'; the file begins with {head[0].strip()!r:.80}. Add a "
            "header row such as: question,gold",
        )
    return max(found, key=lambda candidate: candidate[0])[1:]
