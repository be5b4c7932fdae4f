"""Read a file of questions, and report a bad row before anything is spent."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import votive
from votive.analysis.datasets import review_sheet
from votive.analysis.datasets.cells import images_in, is_base64, naming_line, text_of, unpacked
from votive.analysis.datasets.golds import GoldIs, Options, implied_kind, options_of, with_golds
from votive.analysis.datasets.question_rows import FLAGS, Columns, Row, read_question_table, rows_of
from votive.answers.base import AnswerType
from votive.errors import ConfigError, FileError, InputError
from votive.question import Question
from votive.storage.descriptions import SimpleType, named_answer
from votive.storage.journal import Index
from votive.storage.recording import Example, Recording
from votive.support.files import FilePath, as_path
from votive.tables.files import naming_rows
from votive.tables.table import BadRowError

MAX_QUESTIONS = 100_000

_KINDS = get_args(SimpleType)
_TOTAL = re.compile(r"(?i)(?:grand )?totals?:?")
_IMAGE_FILE = re.compile(r"(?i)\S.{0,300}\.(?:png|jpe?g|gif|webp)")

logger = logging.getLogger("votive")

# The default answer type, and that of the first releases.
_FREE_TEXT = ("Semantic()", "Text()")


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
        rows = list(islice(rows_of(table, named), MAX_QUESTIONS + 1))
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
