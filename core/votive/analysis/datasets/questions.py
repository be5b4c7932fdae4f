"""Read a file of questions, and report a bad row before anything is spent."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import votive
from votive.analysis.datasets import review_sheet
from votive.analysis.datasets.cells import (
    GoldIs,
    Options,
    Row,
    holds_bytes,
    images_in,
    implied_kind,
    is_base64,
    naming_line,
    options_of,
    text_of,
    unpacked,
    with_golds,
)
from votive.answers.base import AnswerType
from votive.errors import ConfigError, FileError, InputError
from votive.question import Question
from votive.storage.descriptions import SimpleType, named_answer
from votive.storage.journal import Index
from votive.storage.recording import Example, Recording
from votive.support.files import FilePath, as_path
from votive.tables.delimited import Dialect
from votive.tables.files import naming_rows, read_table
from votive.tables.table import BadRowError, DataTable, Rank, header_with, plain_name

MAX_BYTES = 100_000_000
MAX_QUESTIONS = 100_000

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
_KINDS = get_args(SimpleType)
_TOTAL = re.compile(r"(?i)(?:grand )?totals?:?")
_IMAGE_FILE = re.compile(r"(?i)\S.{0,300}\.(?:png|jpe?g|gif|webp)")
# The default answer type, and that of the first releases.
_FREE_TEXT = ("Semantic()", "Text()")

logger = logging.getLogger("votive")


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


def _rows_of(table: DataTable, columns: Mapping[str, list[str]]) -> Iterator[Row]:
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
        raise BadRowError(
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


def read_questions(
    path: FilePath,
    *,
    answer: AnswerType[Any] | None = None,
    columns: Columns | None = None,
    gold_is: GoldIs | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    blank_is_right: bool = False,
) -> list[Example]:
    """Read up to 100,000 questions from a table, or the checked random sample of a review sheet.

    A row with options gets a `Choice`; any other gets `answer`, or else the type that its `kind`
    names or the file's gold answers call for, or else the Voter's. `columns` maps fields to your
    own columns, as in `{"question": "Body"}`. docs/datasets.md describes the rest.
    """
    return read_examples(path, answer, None, columns, gold_is, sheet, encoding, blank_is_right)


def read_examples(
    path: FilePath,
    answer: AnswerType[Any] | None,
    default: AnswerType[Any] | None,
    columns: Columns | None = None,
    gold_is: GoldIs | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    blank_is_right: bool = False,
    record: FilePath | None = None,
) -> list[Example]:
    """Read examples. `default`, the Voter's answer type, applies to rows that have no other.

    If the recording at `record` holds replies to `Text` questions, the gold answers do not choose
    another type, since that recording could not then resume.
    """
    named = {}
    for field, names in (columns or {}).items():
        if field not in FLAGS:
            raise ConfigError(f"columns has the key {field!r:.40}. Use {', '.join(FLAGS)}.")
        named[field] = list(map(str, names if isinstance(names, list | tuple) else [names]))
    with naming_rows(path):
        table = read_question_table(path, named, sheet, encoding)
        if review_sheet.is_review_sheet(table) and not named:
            sample = review_sheet.checked_sample(review_sheet.reviewed_rows(table), blank_is_right)
            return [review_sheet.example_of(r, answer or default or votive.Text()) for r in sample]
        rows = list(islice(_rows_of(table, named), MAX_QUESTIONS + 1))
        if len(rows) > MAX_QUESTIONS:
            raise BadRowError(rows[-1].line, f"The limit is {MAX_QUESTIONS:,} questions. Split it.")
        if rows[1:] and _TOTAL.fullmatch(text_of(rows[-1].fields["question"])):
            logger.warning("Leaving out row %d, which holds the table's total.", rows.pop().line)
        if not rows:
            raise FileError(f"{path} holds no questions.")
        listed = [options_of(row.fields, row.typed) for row in rows]
        answers = _answer_types(rows, listed, answer, default, record)
        questions = list(_questions(rows, answers, as_path(path).parent))
        examples = list(with_golds(rows, questions, listed, gold_is))
    if "images" not in named and not any(example.question.images for example in examples):
        _warn_of_unused_images(rows[0])
    return examples


def was_asked_as_text(record: FilePath | None) -> bool:
    """Tell if a recording exists, and holds samples of a question with the default answer type."""
    found = Recording.load(record) if record and Index(record).has_samples else None
    return found is not None and any(
        found.runs.get(id) and repr(example.question.answer) in _FREE_TEXT
        for id, example in found.examples.items()
    )


def _answer_types(
    rows: Sequence[Row],
    listed: Sequence[Options | None],
    answer: AnswerType[Any] | None,
    default: AnswerType[Any] | None,
    record: FilePath | None,
) -> Iterator[AnswerType[Any] | None]:
    """Yield each row's answer type, given its options."""
    # Unless some row names an answer type, `kind` holds the user's own categories.
    typed, of_kind = any(_kind(row) in _KINDS[:4] for row in rows), cache(named_answer)
    open_rows = [row.fields for row, options in zip(rows, listed, strict=True) if not options]
    unchosen = not (answer or typed) and (default is None or repr(default) in _FREE_TEXT)
    # A type that nobody chose is replaced, if it would grade nearly every reply as wrong.
    if unchosen and (implied := implied_kind(open_rows)):
        if was_asked_as_text(record):
            logger.warning("Resuming as text. A new recording would use --answer %s.", implied[0])
        else:
            logger.warning("Using --answer %s, since the gold answers %s.", *implied)
            default = of_kind(implied[0])
    for row, options in zip(rows, listed, strict=True):
        kind = _kind(row) if typed and not (options or answer) else ""
        with naming_line(row.line):
            if options and len(options.distinct) < 2:
                raise InputError(
                    f"There is only one option, {options.distinct[0]!r:.60}. Separate the options "
                    "with |, or give --options-column for each column that holds one."
                )
            if kind not in ("", *_KINDS):
                raise InputError(
                    f"The kind {row.fields['kind']!r:.40} is none of {', '.join(_KINDS)}, and the "
                    "row has no options. Correct it, or leave it empty."
                )
            own = votive.Choice(options.distinct) if options else answer
        yield own or (of_kind(kind) if kind else default)


def _questions(
    rows: Sequence[Row], answers: Iterable[AnswerType[Any] | None], folder: Path
) -> Iterator[Question]:
    # A row may give the index of another's base64 images, in place of a copy.
    encoded = {
        text_of(row.fields["index"]): row.fields["images"]
        for row in rows
        if any(map(is_base64, row.fields["images"]))
    }
    lines: dict[str, int] = {}
    for row, answer in zip(rows, answers, strict=True):
        with naming_line(row.line):
            prompt, cells, context = (row.fields[key] for key in ("question", "images", "context"))
            prompt = prompt if isinstance(prompt, list) else text_of(prompt)
            if not prompt:
                raise InputError(
                    "The row has no question. Fill in its `question`, or delete the row."
                )
            if encoded and cells and text_of(cells[0]):
                cells = encoded.get(text_of(cells[0]), cells)
            images = images_in(cells, folder)
            if isinstance(prompt, str):
                if not images and re.search(r"<image ?\d>", prompt):
                    raise InputError("The question refers to an image. Give its --image-column.")
                # In MMBench and ScienceQA, the hint is a part of the question.
                embedded = any(isinstance(image, votive.Image) for image in images)
                if (embedded or encoded) and (hint := text_of(row.fields["hint"])):
                    prompt = f"{hint}\n{prompt}"
            if isinstance(context, str) and re.match(r"\s*\[\s*['\"]", context):
                context = unpacked(context)
            passages = map(text_of, context if isinstance(context, list) else [context])
            context, id = list(filter(None, passages)) or None, text_of(row.fields["id"]) or None
            question = Question(prompt, answer=answer, context=context, images=images, id=id)
            if id is not None and lines.setdefault(id, row.line) != row.line:
                raise InputError(
                    f"The id {id!r:.60} is on line {lines[id]} too. Give each question its own, "
                    "or name another column with --id-column."
                )
        yield question


def _kind(row: Row) -> str:
    return unicodedata.normalize("NFKC", text_of(row.fields["kind"])).casefold().strip(". ")


def _warn_of_unused_images(row: Row) -> None:
    for name, value in row.columns.items():
        used = value in (row.fields["question"], row.fields["gold"])
        if not used and (is_base64(value) or _IMAGE_FILE.fullmatch(text_of(value))):
            logger.warning(
                "The images in %r are not sent. To send them, give --image-column.", name
            )
            return
